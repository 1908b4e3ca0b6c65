include host/model/adapters/Makefile.inc
include host/model/description/Makefile.inc
include host/model/weights/Makefile.inc

host_libmodel_la_SOURCES += \
	host/model/layers/adapting.c \
	host/model/layers/basics.c \
	host/model/layers/builder.c \
	host/model/layers/builder.h \
	host/model/layers/cutting.c \
	host/model/layers/embeddings.c \
	host/model/layers/feed_forward/dense.c \
	host/model/layers/feed_forward/experts.c \
	host/model/layers/importance.c \
	host/model/layers/images.c \
	host/model/layers/kv_cache.c \
	host/model/layers/layers.h \
	host/model/layers/mixers/attention.c \
	host/model/layers/mixers/delta_net.c \
	host/model/layers/mixers/indexer.c \
	host/model/layers/mixers/latent_attention.c \
	host/model/layers/mixers/mamba2.c \
	host/model/layers/mixers/mixers.h \
	host/model/layers/mixers/short_convolution.c \
	host/model/layers/mixers/state_space.c \
	host/model/layers/network.c \
	host/model/layers/predictor.c \
	host/model/layers/streams.c \
	host/model/layers/texts.c
