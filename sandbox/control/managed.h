/* A managed sandbox is one that `yett api` runs. Its supervisor has a channel to that manager. It
 * starts with no identity, secret or network, and ends with the channel until it has been claimed.
 * From then on it outlives the manager, keeps its own deadline, and gives a new channel to whoever
 * sends `manage` on the control socket.
 *
 *   <- ready    {limits: {cpus, memory_bytes, disk_bytes, image}, paused, end_ms, restored} and a
 *               descriptor that speaks the guest's protocol. It is the first message on each
 *               channel. `restored` says that it runs the processes that its image had saved.
 *   <- state    {state: "running" | "frozen" | "saving", end_ms}, after each change.
 *   <- ended    The last message, with the reason as its bytes.
 *
 * Each of these has a `serial`, and gets an `answer` {serial, refusal or result}:
 *
 *   -> claim    {policy, owner, env, rules, end_ms, on_timeout}: attaches it to the gateway, and
 *               opens its network once `rules` are in force. The result of a refusal may have
 *               `needs_files`: one from a pool will never do for that policy.
 *   -> run      {end_ms, on_timeout}: resumes it if it is frozen, and sets its deadline.
 *   -> pause    {memory}: saves its files, and then keeps it frozen or ends it. One that is
 *               frozen can still drop its memory. One that can save its memory always ends.
 *   -> snapshot {image, path}: saves it as a pause does, under these names, and goes on. It need
 *               not have been claimed.
 *   -> rules    {rules: a change, as in gateway/attachment.h, echo: returned if that succeeds}
 *   -> metrics  The result is a list of [wall_ms, cpu_permille, memory_bytes, disk_bytes].
 *   -> pooled   Has no answer. The template's commands have run, which `yett ps` then shows.
 *   -> kill     Has no answer but `ended`.
 *
 * `end_ms` is by the wall clock. `on_timeout` is "kill", "pause", or "save" for a pause that keeps
 * no memory. */
#pragma once

/* How the refusal of a claim begins, if its rules are at fault. */
#define MANAGED_BAD_RULES "the network settings are refused: "

#define MANAGED_USER "user"
#define MANAGED_HOME "/home/user"
