"""The linker's routines. They are not run as Python: `compiler/codegen/routines.py` compiles them.

`link` flattens a group of units into steps, drops those that nothing needs, and gives each value a
place in the arena. `run` then fills in each step's frame and hands it to the driver.
"""

from typing import Any

Words = Any  # an address, whose words are read by subscript
call: Any = None  # calls the native function at an address

# Every record is an array of 64-bit words, and these constants are the indices of their fields.
#
# A unit has a header of `HEADER` words. Then each output has `OUTPUT` words: its size class, the
# bytes of that class, and the input that the kernels overwrite to make it, or -1. Last comes the
# exact size of each output in bytes.
#
# A group is a unit whose `TABLE` is 0. Three of its header's fields instead give the number of its
# units, the address of their list, and the address of the slots that they read. Two words follow
# the header: the number of its slots, and the address of its results' slots.
INPUTS, OUTPUTS, TABLE, CHECKS, CYCLES, SCRATCH, HEADER = range(7)
COUNT, UNITS, OPERANDS = CHECKS, CYCLES, SCRATCH
CLASS, BYTES, OVERWRITES, OUTPUT = range(4)

# A value has the last step that reads it, its place, and its size class while it owns that place.
# A place is an offset into the arena, or else -1 - i for external address i. The external addresses
# are those of the sources, the Python numbers and the results, in that order.
LAST, PLACE, OWNS, NEXT_FREE, VALUE = range(5)
UNREAD, KEPT, NOTHING = 0, 1 << 62, -1

# The state of one program. A step holds its unit, whether it is needed, and its input and output
# values. It ends with its unit again, so that the steps can be walked backwards.
STEPS, END, VALUES, SOURCES, EXTERNALS, ARENA_BYTES, SCRATCH_BYTES, ALL_CYCLES = range(8)
# Copies come after the last step. Each lists a target and a source among the externals, and a size.
COPIES, COPY_LIST, STATE = range(8, 11)
CLASSES = 256  # size classes; the head of each one's free list follows the state

FINISHED, FRAME = 1, 3  # as the driver and a program's table have them


def new_value(state: Words, place: int) -> Words:
    value = state[VALUES]
    state[VALUES] += 8 * VALUE
    value[LAST] = UNREAD
    value[PLACE] = place
    value[OWNS] = NOTHING
    return value


def flatten(state: Words, group: Words, names: Words, inner: Words) -> None:
    """Add a group's steps. `names` has the value in each slot, and `inner` is free memory."""
    known = group[INPUTS]
    operands = group[OPERANDS]
    for i in range(group[COUNT]):
        unit = group[UNITS][i]
        if unit == 0:  # a stored value
            state[SOURCES] += 1
            names[known] = new_value(state, -state[SOURCES])
            known += 1
        else:
            inputs = unit[INPUTS]
            for j in range(inputs):
                if operands[j] >= 0:
                    inner[j] = names[operands[j]]
                else:  # a Python number
                    state[EXTERNALS] += 1
                    inner[j] = new_value(state, -state[EXTERNALS])
                    inner[j][LAST] = KEPT
            operands += 8 * inputs
            if unit[TABLE] == 0:
                flatten(state, unit, inner, inner + 8 * unit[HEADER])
                for j in range(unit[OUTPUTS]):
                    names[known + j] = inner[unit[HEADER + 1][j]]
            else:
                step = state[END]
                step[0] = unit
                for j in range(inputs):
                    step[2 + j] = inner[j]
                for j in range(unit[OUTPUTS]):
                    names[known + j] = new_value(state, 0)
                    step[2 + inputs + j] = names[known + j]
                step[2 + inputs + unit[OUTPUTS]] = unit
                state[END] += step_bytes(unit)
            known += unit[OUTPUTS]


def step_bytes(unit: Words) -> int:
    return 8 * (3 + unit[INPUTS] + unit[OUTPUTS])


def mark_needed(state: Words) -> int:
    """Go backwards, and note each value's last reader. Returns the last step that may fail."""
    step = state[END]
    checked = 0
    while step > state[STEPS]:
        unit = step[-1]
        step -= step_bytes(unit)
        step[1] = unit[CHECKS]
        for j in range(unit[OUTPUTS]):
            if step[2 + unit[INPUTS] + j][LAST] != UNREAD:
                step[1] = 1
        for j in range(unit[INPUTS] * step[1]):
            if step[2 + j][LAST] == UNREAD:
                step[2 + j][LAST] = step
        if unit[CHECKS] != 0 and checked == 0:
            checked = step
    return checked


def may_overwrite(step: Words, old: Words, new: Words, checked: int) -> int:
    """Whether a step can make its output in the memory of an input."""
    reads = 0
    for j in range(step[0][INPUTS]):
        reads += step[2 + j] == old
    if old[LAST] != step or reads > 1:
        return 0
    if old[PLACE] < 0:  # a failure must find every source as it was
        return step >= checked
    return new[LAST] != KEPT


def assign_place(state: Words, value: Words, output: Words) -> None:
    free = state + 8 * (STATE + output[CLASS])
    if value[LAST] == KEPT:
        state[EXTERNALS] += 1
        value[PLACE] = -state[EXTERNALS]
        return
    value[OWNS] = output[CLASS]
    if free[0] != 0:
        value[PLACE] = free[0][PLACE]
        free[0] = free[0][NEXT_FREE]
    else:
        value[PLACE] = state[ARENA_BYTES]
        state[ARENA_BYTES] += output[BYTES]


def assign_places(state: Words, step: Words, checked: int) -> None:
    unit = step[0]
    for j in range(unit[OUTPUTS]):
        value = step[2 + unit[INPUTS] + j]
        output = unit + 8 * (HEADER + OUTPUT * j)
        old = output[OVERWRITES] + 1
        if old > 0:
            old = step[1 + old]
            old *= may_overwrite(step, old, value, checked)
        if old == 0:
            assign_place(state, value, output)
        else:
            value[PLACE] = old[PLACE]
            value[OWNS] = old[OWNS]
            old[OWNS] = NOTHING
    for j in range(unit[INPUTS] + unit[OUTPUTS]):
        value = step[2 + j]
        if value[LAST] <= step and value[OWNS] != NOTHING:
            value[NEXT_FREE] = state[STATE + value[OWNS]]
            state[STATE + value[OWNS]] = value
            value[OWNS] = NOTHING
    state[ALL_CYCLES] += unit[CYCLES]
    if unit[SCRATCH] > state[SCRATCH_BYTES]:
        state[SCRATCH_BYTES] = unit[SCRATCH]


def link(state: Words, group: Words, names: Words, kept: Words, count: int) -> None:
    """`kept` lists the slots whose values are needed afterwards. Each is replaced by its place."""
    flatten(state, group, names, names + 8 * group[HEADER])
    for i in range(count):
        names[kept[i]][LAST] = KEPT
    checked = mark_needed(state)
    step = state[STEPS]
    while step < state[END]:
        if step[1] != 0:
            assign_places(state, step, checked)
        step += step_bytes(step[0])
    for i in range(count):
        kept[i] = -1 - names[kept[i]][PLACE]


def repeat(table: int, frame: Words, trips: int, frame_bytes: int, drive: int) -> None:
    """Run one table on each of some frames in turn, until one fails."""
    for _ in range(trips):
        call(drive, table, frame, 0)
        if frame[0] != FINISHED:
            return
        frame += frame_bytes


def address_of(value: Words, externals: Words, arena: int) -> int:
    if value[PLACE] < 0:
        return externals[-1 - value[PLACE]]
    return arena + value[PLACE]


def run(state: Words, frame: Words, externals: Words, arena: int, drive: int, copy: int) -> None:
    """Run every step. `frame[0]` is the status of the whole, and each step's frame follows it."""
    own = frame + 8
    own[1] = own
    own[2] = arena + state[ARENA_BYTES]
    step = state[STEPS]
    while step < state[END]:
        unit = step[0]
        if step[1] != 0:
            filled = FRAME + unit[INPUTS]
            for j in range(unit[INPUTS]):
                own[FRAME + j] = address_of(step[2 + j], externals, arena)
            for j in range(unit[OUTPUTS]):
                address = address_of(step[2 + unit[INPUTS] + j], externals, arena)
                old = unit[HEADER + OUTPUT * j + OVERWRITES]
                if old < 0:
                    own[filled] = address
                    filled += 1
                elif own[FRAME + old] != address:
                    call(copy, address, own[FRAME + old], unit[HEADER + OUTPUT * unit[OUTPUTS] + j])
                    own[FRAME + old] = address
            call(drive, unit[TABLE], own, 0)
            if own[0] != FINISHED:
                return
        step += step_bytes(unit)
    for i in range(state[COPIES]):
        listed = state[COPY_LIST] + 24 * i
        call(copy, externals[listed[0]], externals[listed[1]], listed[2])
    frame[0] = FINISHED
