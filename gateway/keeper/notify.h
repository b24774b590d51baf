/* Tells systemd the gateway's state (sd_notify(3)). Without $NOTIFY_SOCKET it does nothing. */
#pragma once

void notify_ready(void);
void notify_reloading(void); /* notify_ready follows, whatever the outcome. */
void notify_stopping(void);
