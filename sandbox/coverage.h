/* A build that counts lines writes its counts into the build tree, at exit. The processes in a
 * sandbox neither see that tree nor exit in the usual way. In any other build these do nothing. */
#pragma once

void coverage_keep_way_out(void); /* While the host is in view. */
void coverage_save(void);         /* Once in a process, before it is confined or ends. */
