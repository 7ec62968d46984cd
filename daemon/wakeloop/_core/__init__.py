"""The rules of an instance, as functions over data: no I/O, no clock, no user code.

An instance is the fold of its log. `records` says what a log holds and `fold` what each record
does. To make the next commit, the engine opens a `draft`, lets `inputs` turn one stored input into
a change, passes each hook's patch through `trim`, has `controls` settle what the hooks asked for,
and begins the `Instance.next_action`. A draft folds every record as it is added, so the state that
hooks see and the state that a replay gives are the same by construction.
"""
