"""Python's own `if`, `for` and `while` as If and Loop, for scripts, modules and wrapped code alike.

Code runs as it is until it needs a value that only the running model has. `calls` then takes the attempt
back and runs it again, with that function rewritten (`source`, `rewrite`) to hand its statements to
`runtime`. `branches` and `loops` trace each side or body (`sides`), and merge its changes (`merging`).
"""
