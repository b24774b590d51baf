/* The worker process, which parses the traffic. Only the keeper starts one (gateway/protocol.h). */
#pragma once

/* Confines the process, and serves until it is told to drain. Returns the status to exit with. */
int worker_process_run(void);
