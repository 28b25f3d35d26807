"""Every key. One with a description is listed in the help, and speaks for those without that follow it."""

from textual.binding import Binding

TIMELINE = [
    Binding("left", "cursor(-1)", "move the cursor; with Shift, ten columns", key_display="← →"),
    Binding("right", "cursor(1)"),
    Binding("shift+left", "cursor(-10)"),
    Binding("shift+right", "cursor(10)"),
    Binding("plus,equals_sign", "zoom(2)", "zoom, around the cursor or the present", key_display="+ -"),
    Binding("minus", "zoom(0.5)"),
    Binding("g", "gpu(1)", "next or previous GPU", key_display="g G"),
    Binding("G", "gpu(-1)"),
]

GENERAL = [
    Binding("up", "step(-1)", "move by a row; PgUp, PgDn, Home and End go further", key_display="↑ ↓"),
    Binding("down", "step(1)"),
    Binding("pageup", "page(-1)"),
    Binding("pagedown", "page(1)"),
    Binding("home", "step(-1000000)"),
    Binding("end", "step(1000000)"),
    Binding("p", "expand('processes')", "expand the processes"),
    Binding("escape", "back", "back to the whole picture and the present", key_display="Esc"),
    Binding("question_mark", "expand('help')", "open or close this help", key_display="?"),
    Binding("q", "close", "quit; asks first if gpumon started the engine"),
    Binding(
        "ctrl+c", "interrupt", "stop an engine that gpumon started, else quit", key_display="Ctrl-C", priority=True
    ),
]

FIXES = [
    Binding("1", "fix(0)", "choose a fix", key_display="1 2 3"),
    Binding("2", "fix(1)"),
    Binding("3", "fix(2)"),
    Binding("c", "copy", "copy the command with that fix"),
    Binding("r", "relaunch", "relaunch with that fix; asks first if the engine is running"),
    Binding("w", "write", "write that fix into the file that holds the flags; asks first"),
    Binding("d", "expand('diagnosis')", "expand the diagnosis"),
]

LOG = [
    Binding("slash", "search", "search", key_display="/"),
    Binding("n", "match(1)", "next or previous match; with no search, decoded line", key_display="n N"),
    Binding("N", "match(-1)"),
    Binding("e", "evidence", "next line of evidence"),
    Binding("f", "decoded_only", "only the decoded lines, or all again"),
    Binding("m", "polls", "show or hide the requests for /metrics"),
    Binding("l", "expand('log')", "expand the log"),
]

REPLAY = [
    Binding("space", "pause", "pause or play; at the end, play again", key_display="Space"),
    Binding("less_than_sign,comma", "speed(0.5)", "half or twice the speed", key_display="< >"),
    Binding("greater_than_sign,full_stop", "speed(2)"),
    Binding("left_square_bracket", "seek(-0.1)", "back or forward by a tenth", key_display="[ ]"),
    Binding("right_square_bracket", "seek(0.1)"),
    Binding("left_curly_bracket", "seek(-1)", "to the start or the end", key_display="{ }"),
    Binding("right_curly_bracket", "seek(1)"),
    Binding("s", "skip", "skip a silence, to the engine's next line"),
]

ENGINES = [Binding("enter", "attach", "attach to the chosen engine", key_display="Enter")]
