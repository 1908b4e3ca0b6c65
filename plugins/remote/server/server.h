/* What this folder offers: serving a host's devices to a peer. It trusts nothing that arrives:
 * every handle, range and graph is checked before a plugin sees it. */
#ifndef REMOTE_SERVER_H
#define REMOTE_SERVER_H

#include "plugins/remote/protocol/channel.h"
#include "weight_cache.h"

/* Answers until the peer parts or the line fails, and then frees all that the peer had. `machine`
 * is this one's name. */
bp_status serve_peer(channel *line, const bp_offer *offer, const char *machine, weight_cache *cache,
                     bp_error *error);

#endif
