/* TCP keep-alive, for a peer that may vanish without a word. */
#pragma once

/* A peer that has gone leaves an error on the socket, some time after `silence_s`. */
void probe_when_silent(int fd, int silence_s);
