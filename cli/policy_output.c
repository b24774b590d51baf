#include "cli/policy_output.h"

#include "base/encoding.h"

void print_policy_lines(struct slice lines)
{
    AUTO_BUF struct buf shown = {0};
    while (lines.len) {
        terminal_escape(&shown, slice_take_item(&lines, '\n'));
        buf_add_byte(&shown, '\n');
    }
    fputs(buf_text(&shown), stderr);
}
