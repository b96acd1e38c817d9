"""A GPU kernel's IR, compiled for this processor and run over the whole grid.

Each thread of a kernel with barriers or shuffles is a coroutine, which those suspend. Blocks and
threads go backwards, and shared memory starts as NaN, so that nothing can rely on either. A vector
access that is not aligned as it claims is a failure, as on a GPU.
"""

import ctypes
import hashlib
import re

import llvmlite.binding as llvm

from lazulite.backends.cpu import generation, jit
from lazulite.compiler.gpu.grids import BLOCK
from lazulite.compiler.target import host_target

_FRAME = 4096  # bytes, for what a thread keeps across a barrier
_BARRIER = re.compile(r'  call void @"llvm\.nvvm\.barrier.*\n')
_SHUFFLE = (
    r'  (%\S+) = call i32 @"llvm\.nvvm\.shfl\.sync\.bfly\.i32"\(i32 -1, (.*), (.*), i32 31\)\n'
)
_VECTOR = re.compile(r"(?m)^  (?:%\S+ = load|store) <.*, (ptr \S+), align (\d+)$")
_HEAD = re.compile(r'define ptx_kernel void @"kernel"\((.*)\).*\n{\n(.*:\n)')
_TAKEN = "i32 %thread, i32 %block, i32 %blocks, ptr %frame"

_GRID = """
@frames = internal global [{frames} x i8] undef, align 64
@arrived = internal global i32 0
@faults = internal global i32 0

; What threads send in one round is received in the next, so two sets of places take turns.
@round = internal global i32 0
@sent = internal global [2 x [32 x [{threads} x i32]]] undef

define internal ptr @place(i32 %round, i32 %word, i32 %thread) {{
  %turn = and i32 %round, 1
  %at = getelementptr [32 x [{threads} x i32]], ptr @sent, i32 %turn, i32 %word, i32 %thread
  ret ptr %at
}}

define internal void @send(i32 %word, i32 %thread, i32 %value) noinline {{
  %round = load i32, ptr @round
  %at = call ptr @place(i32 %round, i32 %word, i32 %thread)
  store i32 %value, ptr %at
  ret void
}}

define internal i32 @receive(i32 %word, i32 %thread, i32 %distance) noinline {{
  %now = load i32, ptr @round
  %round = sub i32 %now, 1
  %lane = and i32 %distance, 31
  %other = xor i32 %thread, %lane
  %at = call ptr @place(i32 %round, i32 %word, i32 %other)
  %value = load i32, ptr %at
  ret i32 %value
}}

define internal void @fail_if(i1 %bad) {{
  %before = load i32, ptr @faults
  %after = select i1 %bad, i32 1, i32 %before
  store i32 %after, ptr @faults
  ret void
}}

define internal void @aligned(ptr %at, i64 %bytes) {{
  %address = ptrtoint ptr %at to i64
  %rest = urem i64 %address, %bytes
  %bad = icmp ne i64 %rest, 0
  call void @fail_if(i1 %bad)
  ret void
}}

define i32 @kernel(ptr %given, i32 %blocks) {{
start:
  {arguments}
  br label %next_block
next_block:
  %later = phi i32 [%blocks, %start], [%block, %block_done]
  %block = sub i32 %later, 1
  {poison}
  br label %round
round:
  %first = phi i1 [true, %next_block], [false, %round_done]
  store i32 0, ptr @arrived
  %rounds = load i32, ptr @round
  %more_rounds = add i32 %rounds, 1
  store i32 %more_rounds, ptr @round
  br label %next_thread
next_thread:
  %after = phi i32 [{threads}, %round], [%thread, %thread_done]
  %thread = sub i32 %after, 1
  %frame = getelementptr [{frame} x i8], ptr @frames, i32 %thread
  br i1 %first, label %begin, label %resume
begin:
  call ptr @thread({passed}, {taken})
  br label %thread_done
resume:
  {resume}
  br label %thread_done
thread_done:
  %threads_left = icmp ne i32 %thread, 0
  br i1 %threads_left, label %next_thread, label %round_done
round_done:
  %waiting = load i32, ptr @arrived
  switch i32 %waiting, label %stuck [i32 0, label %block_done i32 {threads}, label %round]
block_done:
  %blocks_left = icmp ne i32 %block, 0
  br i1 %blocks_left, label %next_block, label %done
stuck:
  ret i32 1
done:
  %faults = load i32, ptr @faults
  ret i32 %faults
}}
"""
_BEGIN = f"""  %id = call token @llvm.coro.id(i32 0, ptr null, ptr null, ptr null)
  %handle = call ptr @llvm.coro.begin(token %id, ptr %frame)
  %size = call i32 @llvm.coro.size.i32()
  %overflows = icmp ugt i32 %size, {_FRAME}
  call void @fail_if(i1 %overflows)
"""
_SUSPEND = """  %before{n} = load i32, ptr @arrived
  %now{n} = add i32 %before{n}, 1
  store i32 %now{n}, ptr @arrived
  %why{n} = call i8 @llvm.coro.suspend(token none, i1 false)
  switch i8 %why{n}, label %end [i8 0, label %"resumed{n}"]
resumed{n}:
"""
_END = "end:\n  call void @llvm.coro.end(ptr %handle, i1 false, token none)\n  ret ptr %handle\n"


def _exchanged(shuffles):
    """Shuffles that follow one another, as one barrier between sending and receiving."""
    sends, receives = "", ""
    for word, (name, value, distance) in enumerate(re.findall(_SHUFFLE, shuffles[0])):
        sends += f"  call void @send(i32 {word}, i32 %thread, {value})\n"
        receives += f"  {name} = call i32 @receive(i32 {word}, i32 %thread, {distance})\n"
    return f'{sends}  call void @"llvm.nvvm.barrier"()\n{receives}'


def _suspending(body):
    """Cut each block at its barriers. Later blocks then come from its last piece."""
    blocks, renamed, count = re.split(r"(?m)^(?=\S+:$)", body), {}, 0
    for place, block in enumerate(blocks):
        while _BARRIER.search(blocks[place]):
            count += 1
            blocks[place] = _BARRIER.sub(_SUSPEND.format(n=count), blocks[place], count=1)
            renamed[block.partition(":")[0].strip('"')] = f"resumed{count}"
    return re.sub(r'%"([^"]+)"\]', lambda m: f'%"{renamed.get(m[1], m[1])}"]', "".join(blocks))


def _for_host(text):
    text = re.sub(f"(?:{_SHUFFLE})+", _exchanged, text)
    text = _VECTOR.sub(r"  call void @aligned(\1, i64 \2)\n\g<0>", text)
    head = _HEAD.search(text)
    stop = text.index("\n}", head.end()) + 1
    label, body, waits = head[2], text[head.end() : stop], bool(_BARRIER.search(text))
    if waits:
        body = _suspending(label + _BEGIN + body).replace("ret void", "br label %end") + _END
    else:
        body = label + body.replace("ret void", "ret ptr null")
    for register, name in (("tid", "thread"), ("ctaid", "block"), ("nctaid", "blocks")):
        read = f'call i32 @"llvm.nvvm.read.ptx.sreg.{register}.x"()'
        body = body.replace(read, f"add i32 %{name}, 0")
    kinds = [parameter.rpartition(" ")[0] for parameter in head[1].split(", ")]
    shared = re.findall(r'(@"shared") = .*?(\[\d+ x \w+\])', text)
    grid = _GRID.format(
        arguments="\n".join(
            f"%at{i} = getelementptr i64, ptr %given, i32 {i}\n%a{i} = load {kind}, ptr %at{i}"
            for i, kind in enumerate(kinds)
        ),
        passed=", ".join(f"{kind} %a{i}" for i, kind in enumerate(kinds)),
        poison="\n".join(
            f"call void @llvm.memset.p3.i64(ptr addrspace(3) {name}, i8 -1,"
            f" i64 ptrtoint (ptr getelementptr ({kind}, ptr null, i32 1) to i64), i1 false)"
            for name, kind in shared
        ),
        resume="call void @llvm.coro.resume(ptr %frame)" * waits,
        frames=BLOCK * _FRAME if waits else 0,
        frame=_FRAME,
        threads=BLOCK,
        taken=_TAKEN,
    )
    kind = "presplitcoroutine" if waits else "alwaysinline"
    thread = f"define internal ptr @thread({head[1]}, {_TAKEN}) {kind} {{\n{body}"
    text = text[: head.start()] + thread + text[stop:] + grid
    if not waits:
        return text
    machine = generation.machine_for(host_target())
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0))
    with llvm.parse_assembly(text, llvm.create_context()) as module:
        module.data_layout = str(machine.target_data)
        builder.getModulePassManager().run(module, builder)  # which splits coroutines
        return str(module)


def compiled(text):
    """A function of the arguments, as bytes, and the number of blocks; and how many it takes."""
    key = "emulated " + hashlib.sha256(text.encode()).hexdigest()
    address = jit.load(key, lambda: _for_host(text), host_target())
    native = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_char_p, ctypes.c_int32)(address)

    def run(arguments, blocks):
        assert native(arguments, blocks) == 0, "a misaligned vector, or a barrier that some miss"

    return run, _HEAD.search(text)[1].count(",") + 1
