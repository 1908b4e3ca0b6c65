/* `backplane serve`. The server is a program of its own, backplane-server, so that nothing else
 * depends on an HTTP library. launch.c is all of this folder that `backplane` itself has. */
#ifndef CLI_SERVE_H
#define CLI_SERVE_H

#include "host/cli/command/command.h"

#define SERVE_SUMMARY "answer the OpenAI, Anthropic and Ollama APIs over HTTP"

extern const command serve_command;

#endif
