"""The driver: the native routine that runs a whole program on the thread pool, from its table.

A program is a list of stages, and a stage is a list of tasks that can run in parallel. Each
*worker* is one thread, and the calling thread is worker 0. There is no coordinating thread and no
barrier: whichever worker finishes a stage's last task starts the next stage. So a late worker
delays nobody, and the caller can *detach* from a running program and *join* it later.

The LLVM IR below implements this algorithm, with the same function names:

    run(table, frame, async):                 # called from Python
        join()
        section(the stages up to the last check, detaches=False)
        if no check failed:
            section(the remaining stages, detaches=async)

    section(stages, detaches):
        for stage in stages:
            if stage has several tasks and transition(FREE, TAKEN):
                start(threads)                # create any worker threads that do not exist yet
                advance(stage)
                if detaches: pool = DETACHED
                else: serve(0); pool = FREE
                return
            run every task of the stage on this thread

    advance(stage):
        while stage has one task: run it, and go on to the next stage
        if no stage is left, or a check has failed:
            over = True; wake(0)
        else:
            unfinished = stage.tasks
            post(stage)                       # on one cache line, which every worker polls
            wake_children(0)

    serve(me):                                # a pool thread's main loop
        while not (me == 0 and over):
            if not await(me): sleep(me)       # spin for about 3 ms, then block
            stage = the posted one
            if me > 0: wake_children(me)
            for owner in me, and then the other workers:
                done = drain(owner)
                if done and atomically(unfinished -= done) == 0: advance(next stage)

    wake_children(me):                        # a tree, so that no thread wakes more than four
        for child in 4 * me .. 4 * me + 3: wake it, if it sleeps and the stage has a task for it

    drain(owner):                             # each owns a contiguous range of the tasks, so
        while its range has a task left:      # that a worker meets the same rows at every step
            atomically(workers[owner].next = that task's ticket + 1); task(it)

    task(stage, number):
        for each of the task's slices, for each launch: compute its pointers, and call its kernel

    join():
        if transition(DETACHED, JOINED): serve(0); pool = FREE
        else: nap while another caller is doing so

Starting a stage therefore takes the same time for any number of workers. Every task has a *ticket*,
a number that grows from stage to stage, so a claim on a stage that has ended always fails. A worker
reads a stage only between a claim and subtracting from `unfinished`. The stage cannot end in that
time, so a worker never reads a table or a frame that has been freed.
"""

import ctypes
from string import Template

from lazulite.backends.cpu.table import MAX_POINTERS, MAX_WORKERS
from lazulite.compiler.target import Target

FINISHED = 1
FAILED = 2
CHILDREN = 4  # the workers that one thread wakes


class Shared(ctypes.Structure):
    """What Python and the driver exchange. The driver fills in the first two rows below."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            *("run", "join", "seize", "release", "pause"),
            *("state", "state_bytes"),
            *("threads", "pauses_per_round", "held_lock"),
            *("start_thread", "allocate_lock", "acquire_lock", "release_lock", "yield_core"),
        )
    )


def source(target: Target) -> str:
    """The driver's IR. Its "kernel" takes no arguments, and returns the address of `Shared`."""
    arm = target.name == "neon"
    fields = {
        name: f"getelementptr (i8, ptr @shared, i64 {getattr(Shared, name).offset})"
        for name, *_ in Shared._fields_
    }
    return Template(_SOURCE).substitute(
        fields,
        shared_words=len(fields),
        # Arm's own spin hint takes no time on most cores; an instruction barrier does.
        hint="@llvm.aarch64.isb(i32 15)" if arm else "@llvm.x86.sse2.pause()",
        hint_signature="@llvm.aarch64.isb(i32)" if arm else "@llvm.x86.sse2.pause()",
        max_workers=MAX_WORKERS,
        children=CHILDREN,
        max_pointers=MAX_POINTERS,
        finished=FINISHED,
        failed=FAILED,
        **{name: number for number, name in enumerate(("free", "taken", "detached", "joined"))},
        **{f"posted_{name}": number for number, name in enumerate(_POSTED)},
        eager_rounds=_EAGER_ROUNDS,
        rounds=_ROUNDS,
        nap_microseconds=_NAP_MICROSECONDS,
    )


# A waiting thread polls in rounds of this length. After the eager ones it offers its core to
# other threads between rounds, and in the end it sleeps.
ROUND_SECONDS = 4e-6
_EAGER_ROUNDS = 4
_ROUNDS = 750  # covers the Python between two steps, even if it tokenizes a text or samples a token
_NAP_MICROSECONDS = 50  # how long a caller sleeps while it waits for another caller

# The posted stage's first ticket, which is 0 while the rest is being written; its counts and
# addresses; and whether the program is over.
_POSTED = ("ticket", "tasks", "workers", "stage", "frame", "over")

_SOURCE = """
%Stage = type {i64, i64, i64, i64}        ; tasks, slices, slices in a task, words of launches
%Launch = type {i64, i64, i64, i64, i64}  ; function, slice size, extent, pointers, numbers
%Pointer = type {i64, i64, i64, i64}      ; slot, offset, per worker, per slice

; Each contended field has 128 bytes to itself, because cores fetch cache lines in pairs.
; A worker's fields: the ticket after the last one claimed from it; asleep, lock.
%Worker = type {[16 x i64], i64, ptr, [14 x i64]}
; The pool's fields: its state, thread limit and started threads; unfinished tasks; the workers;
; the post. The state is free, taken (by a caller), detached (running with no caller) or joined.
%State = type {[16 x i64], [16 x i64], [$max_workers x %Worker], [16 x i64]}

@state = internal global %State zeroinitializer, align 128
@shared = internal global [$shared_words x i64] zeroinitializer, align 128

declare void $hint_signature
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)

define ptr @kernel() nounwind {
  store ptr @run, ptr $run
  store ptr @join, ptr $join
  store ptr @seize, ptr $seize
  store ptr @release, ptr $release
  store ptr @pause, ptr $pause
  store ptr @state, ptr $state
  store i64 ptrtoint (ptr getelementptr (%State, ptr null, i64 1) to i64), ptr $state_bytes
  ret ptr @shared
}

define internal void @run(ptr %table, ptr %frame, i64 %async) nounwind {
entry:
  call void @join()
  store i64 0, ptr %frame
  %most = load i64, ptr %table
  %allowed = load atomic i64, ptr $threads monotonic, align 8
  %threads = call i64 @llvm.smin.i64(i64 %allowed, i64 %most)
  %first = getelementptr i64, ptr %table, i64 2
  call void @section(ptr %first, ptr %frame, i64 %threads, i1 false)
  %status = load i64, ptr %frame
  %sound = icmp eq i64 %status, 0
  br i1 %sound, label %rest, label %done
rest:
  store i64 $finished, ptr %frame
  %offset = call i64 @word(ptr %table, i64 1)
  %handover = getelementptr i64, ptr %table, i64 %offset
  %following = call ptr @after(ptr %handover)
  %detaches = icmp ne i64 %async, 0
  %second = select i1 %detaches, ptr %handover, ptr %following
  call void @section(ptr %second, ptr %frame, i64 %threads, i1 %detaches)
  br label %done
done:
  ret void
}

; Run stages on this thread, up to the first that has several tasks and finds the pool free.
define internal void @section(ptr %first, ptr %frame, i64 %threads, i1 %detaches) nounwind {
entry:
  br label %next
next:
  %stage = phi ptr [%first, %entry], [%following, %ran]
  %tasks = call i64 @tasks(ptr %stage, ptr %frame)
  %workers = call i64 @llvm.smin.i64(i64 %tasks, i64 %threads)
  switch i64 %workers, label %reserve [i64 0, label %done  i64 1, label %alone]
reserve:
  %reserved = call i1 @transition(i64 $free, i64 $taken)
  br i1 %reserved, label %together, label %alone
alone:
  %task = phi i64 [0, %next], [0, %reserve], [%task.next, %alone]
  call void @task(ptr %stage, ptr %frame, i64 %task, i64 0)
  %task.next = add i64 %task, 1
  %more = icmp slt i64 %task.next, %tasks
  br i1 %more, label %alone, label %ran
ran:
  %following = call ptr @after(ptr %stage)
  br label %next
together:
  %ready = call i1 @start(i64 %threads)
  br i1 %ready, label %share, label %refused
refused:
  call void @release()
  call void @section(ptr %stage, ptr %frame, i64 1, i1 false)
  br label %done
share:
  store i64 %threads, ptr getelementptr (i64, ptr @state, i64 1)
  call void @post(i64 $posted_over, i64 0)
  call void @advance(ptr %stage, ptr %frame, i64 0)
  br i1 %detaches, label %detach, label %stay
detach:
  store atomic i64 $detached, ptr @state release, align 8
  br label %done
stay:
  call void @serve(i64 0)
  call void @release()
  br label %done
done:
  ret void
}

; Return when a detached program is over. One caller helps with it, and any others nap.
define internal void @join() nounwind {
entry:
  br label %look
look:
  %holder = load atomic i64, ptr @state acquire, align 8
  switch i64 %holder, label %done [i64 $detached, label %claim  i64 $joined, label %wait]
claim:
  %won = call i1 @transition(i64 $detached, i64 $joined)
  br i1 %won, label %help, label %look
wait:
  call void @nap()
  br label %look
help:
  call void @serve(i64 0)
  call void @release()
  br label %done
done:
  ret void
}

; Wait for the pool and take it, so that no program is running on it.
define internal void @seize() nounwind {
entry:
  br label %try
try:
  call void @join()
  %won = call i1 @transition(i64 $free, i64 $taken)
  br i1 %won, label %done, label %wait
wait:
  call void @nap()
  br label %try
done:
  ret void
}

define internal void @release() nounwind {
  store atomic i64 $free, ptr @state release, align 8
  ret void
}

; Make every launch of one task, for each of its slices in turn.
define internal void @task(ptr %stage, ptr %frame, i64 %task, i64 %worker) nounwind {
entry:
  %addresses = alloca [$max_pointers x i64]
  %slices = call i64 @word(ptr %stage, i64 1)
  %per.task = call i64 @word(ptr %stage, i64 2)
  %first = mul i64 %task, %per.task
  %full = add i64 %first, %per.task
  %last = call i64 @llvm.smin.i64(i64 %full, i64 %slices)
  %launches = getelementptr %Stage, ptr %stage, i64 1
  %end = call ptr @after(ptr %stage)
  br label %begin
begin:
  %slice = phi i64 [%first, %entry], [%slice.next, %advance]
  %slice.next = add i64 %slice, 1
  %empty = icmp eq ptr %launches, %end
  br i1 %empty, label %done, label %next
next:
  %launch = phi ptr [%launches, %begin], [%following, %called]
  %pointer.count = call i64 @word(ptr %launch, i64 3)
  %pointers = getelementptr %Launch, ptr %launch, i64 1
  br label %each
each:
  %i = phi i64 [0, %next], [%i.next, %resolve]
  %pointer = getelementptr %Pointer, ptr %pointers, i64 %i
  %resolved = icmp eq i64 %i, %pointer.count
  br i1 %resolved, label %call, label %resolve
resolve:
  %slot = call i64 @word(ptr %pointer, i64 0)
  %offset = call i64 @word(ptr %pointer, i64 1)
  %per.worker = call i64 @word(ptr %pointer, i64 2)
  %per.slice = call i64 @word(ptr %pointer, i64 3)
  %base = call i64 @word(ptr %frame, i64 %slot)
  %ahead = mul i64 %worker, %per.worker
  %behind = mul i64 %slice, %per.slice
  %fixed = add i64 %base, %offset
  %shift = sub i64 %ahead, %behind
  %address = add i64 %fixed, %shift
  %address.at = getelementptr i64, ptr %addresses, i64 %i
  store i64 %address, ptr %address.at
  %i.next = add i64 %i, 1
  br label %each
call:
  %function = load ptr, ptr %launch
  %slice.size = call i64 @word(ptr %launch, i64 1)
  %extent = call i64 @word(ptr %launch, i64 2)
  %numbers = getelementptr %Pointer, ptr %pointers, i64 %pointer.count
  %start = mul i64 %slice, %slice.size
  %reach = mul i64 %slice.next, %slice.size
  %stop = call i64 @llvm.smin.i64(i64 %reach, i64 %extent)
  %nonempty = icmp slt i64 %start, %stop
  br i1 %nonempty, label %launch.it, label %called
launch.it:
  %error = call i32 %function(ptr %addresses, ptr %numbers, i64 %start, i64 %stop)
  %sound = icmp eq i32 %error, 0
  br i1 %sound, label %called, label %fail
fail:
  store atomic i64 $failed, ptr %frame monotonic, align 8
  br label %called
called:
  %number.count = call i64 @word(ptr %launch, i64 4)
  %following = getelementptr i64, ptr %numbers, i64 %number.count
  %more = icmp ne ptr %following, %end
  br i1 %more, label %next, label %advance
advance:
  %unfinished = icmp slt i64 %slice.next, %last
  br i1 %unfinished, label %begin, label %done
done:
  ret void
}

; Start a stage whose predecessors are done. A stage of one task is run here, at once.
define internal void @advance(ptr %first, ptr %frame, i64 %me) nounwind {
entry:
  br label %next
next:
  %stage = phi ptr [%first, %entry], [%following, %alone]
  %tasks = call i64 @tasks(ptr %stage, ptr %frame)
  switch i64 %tasks, label %several [i64 0, label %end  i64 1, label %alone]
alone:
  call void @task(ptr %stage, ptr %frame, i64 0, i64 %me)
  %following = call ptr @after(ptr %stage)
  br label %next
end:
  fence release
  call void @post(i64 $posted_over, i64 1)
  call void @wake_children(i64 0, i64 1)
  ret void
several:
  %threads = call i64 @word(ptr @state, i64 1)
  %workers = call i64 @llvm.smin.i64(i64 %tasks, i64 %threads)
  %unfinished = getelementptr %State, ptr @state, i64 0, i32 1
  store atomic i64 %tasks, ptr %unfinished monotonic, align 8
  %earlier = call i64 @posted(i64 $posted_ticket)
  %issued = call i64 @posted(i64 $posted_tasks)
  %used = add i64 %earlier, %issued
  %ticket = add i64 %used, 1
  %stage.word = ptrtoint ptr %stage to i64
  %frame.word = ptrtoint ptr %frame to i64
  call void @post(i64 $posted_ticket, i64 0)
  fence release
  call void @post(i64 $posted_tasks, i64 %tasks)
  call void @post(i64 $posted_workers, i64 %workers)
  call void @post(i64 $posted_stage, i64 %stage.word)
  call void @post(i64 $posted_frame, i64 %frame.word)
  fence release
  call void @post(i64 $posted_ticket, i64 %ticket)
  call void @wake_children(i64 0, i64 %workers)
  ret void
}

; Run posted tasks. The caller returns when the program is over; a pool thread never does.
define internal void @serve(i64 %me) nounwind {
entry:
  br label %wait
wait:
  %seen = phi i64 [0, %entry], [%seen, %sleep], [%seen, %read], [%ticket, %onward], [%ticket, %last]
  %news = call i1 @await(i64 %me, i64 %seen)
  br i1 %news, label %look, label %sleep
sleep:
  call void @sleep(i64 %me, i64 %seen)
  br label %wait
look:
  %over = call i1 @is_over(i64 %me)
  %ticket = call i64 @posted(i64 $posted_ticket)
  fence acquire
  br i1 %over, label %done, label %read
read:  ; as with a sequence lock, the fields belong together if the ticket stays the same
  %tasks = call i64 @posted(i64 $posted_tasks)
  %workers = call i64 @posted(i64 $posted_workers)
  %stage.word = call i64 @posted(i64 $posted_stage)
  %frame.word = call i64 @posted(i64 $posted_frame)
  fence acquire
  %again = call i64 @posted(i64 $posted_ticket)
  %same = icmp eq i64 %again, %ticket
  %written = icmp ne i64 %ticket, 0
  %wanted = icmp slt i64 %me, %workers
  %whole = and i1 %same, %written
  %usable = and i1 %whole, %wanted
  br i1 %usable, label %begin, label %wait
begin:  ; with one task each, only an absent worker's is left, so only workers 0 and 1 steal
  %stage = inttoptr i64 %stage.word to ptr
  %frame = inttoptr i64 %frame.word to ptr
  %spare = icmp sgt i64 %tasks, %workers
  %early = icmp slt i64 %me, 2
  %steals = or i1 %spare, %early
  %owners = select i1 %steals, i64 %workers, i64 1
  %caller = icmp eq i64 %me, 0
  br i1 %caller, label %claim, label %relay
relay:
  call void @wake_children(i64 %me, i64 %workers)
  br label %claim
claim:  ; each starts from itself, so that thieves spread out
  %step = phi i64 [0, %begin], [0, %relay], [%step.next, %onward]
  %ahead = add i64 %me, %step
  %owner = urem i64 %ahead, %workers
  %count = call i64 @drain(
    i64 %owner, i64 %me, i64 %ticket, i64 %tasks, i64 %workers, ptr %stage, ptr %frame)
  %any = icmp sgt i64 %count, 0
  br i1 %any, label %report, label %onward
report:
  %unfinished = getelementptr %State, ptr @state, i64 0, i32 1
  %before = atomicrmw sub ptr %unfinished, i64 %count acq_rel
  %finished = icmp eq i64 %before, %count
  br i1 %finished, label %last, label %onward
onward:
  %step.next = add i64 %step, 1
  %more = icmp slt i64 %step.next, %owners
  %moved = call i1 @has_news(i64 %me, i64 %ticket)
  %steal = select i1 %moved, i1 false, i1 %more
  br i1 %steal, label %claim, label %wait
last:
  %following = call ptr @after(ptr %stage)
  call void @advance(ptr %following, ptr %frame, i64 %me)
  br label %wait
done:
  ret void
}

; Run the unclaimed tasks of one worker, and count them.
define internal i64 @drain(
    i64 %owner, i64 %me, i64 %ticket, i64 %tasks, i64 %workers, ptr %stage, ptr %frame) nounwind {
entry:
  %worker = call ptr @worker(i64 %owner)
  %low = mul i64 %owner, %tasks
  %high = add i64 %low, %tasks
  %begin = udiv i64 %low, %workers
  %end = udiv i64 %high, %workers
  br label %look
look:
  %count = phi i64 [0, %entry], [%count, %claim], [%count.next, %run]
  %seen = load atomic i64, ptr %worker monotonic, align 8
  %reached = sub i64 %seen, %ticket
  %task = call i64 @llvm.smax.i64(i64 %reached, i64 %begin)
  %any = icmp slt i64 %task, %end
  br i1 %any, label %claim, label %done
claim:
  %claimed = add i64 %ticket, %task
  %next = add i64 %claimed, 1
  %swap = cmpxchg ptr %worker, i64 %seen, i64 %next acquire monotonic
  %won = extractvalue {i64, i1} %swap, 1
  br i1 %won, label %run, label %look
run:
  call void @task(ptr %stage, ptr %frame, i64 %task, i64 %me)
  %count.next = add i64 %count, 1
  br label %look
done:
  ret i64 %count
}

; Spin until there is news for a worker. False if the rounds run out first.
define internal i1 @await(i64 %me, i64 %seen) nounwind {
entry:
  %pauses = load i64, ptr $pauses_per_round
  br label %begin
begin:
  %round = phi i64 [0, %entry], [%round.next, %rest], [%round.next, %yield]
  br label %poll
poll:
  %i = phi i64 [0, %begin], [%i.next, %pause]
  %news = call i1 @has_news(i64 %me, i64 %seen)
  br i1 %news, label %done, label %pause
pause:
  call void $hint
  %i.next = add i64 %i, 1
  %same.round = icmp slt i64 %i.next, %pauses
  br i1 %same.round, label %poll, label %end
end:
  %round.next = add i64 %round, 1
  %patient = icmp slt i64 %round.next, $rounds
  br i1 %patient, label %rest, label %done
rest:
  %eager = icmp slt i64 %round.next, $eager_rounds
  br i1 %eager, label %begin, label %yield
yield:
  %yield.core = load ptr, ptr $yield_core
  call i32 %yield.core()
  br label %begin
done:
  ret i1 %news
}

; A thread sleeps by acquiring its worker's lock, which is held already. Whoever clears the
; asleep flag decides: if it is another thread, one release of the lock follows.
define internal void @sleep(i64 %me, i64 %seen) nounwind {
entry:
  %worker = call ptr @worker(i64 %me)
  %asleep = getelementptr %Worker, ptr %worker, i64 0, i32 1
  store atomic i64 1, ptr %asleep monotonic, align 8
  fence seq_cst
  %wanted = call i1 @has_news(i64 %me, i64 %seen)
  br i1 %wanted, label %retract, label %block
retract:
  %flag = atomicrmw xchg ptr %asleep, i64 0 acq_rel
  %unnoticed = icmp eq i64 %flag, 1
  br i1 %unnoticed, label %done, label %block
block:
  %lock.at = getelementptr %Worker, ptr %worker, i64 0, i32 2
  %lock = load ptr, ptr %lock.at
  %acquire = load ptr, ptr $acquire_lock
  call i32 %acquire(ptr %lock, i64 -1, i32 0)
  br label %done
done:
  ret void
}

define internal void @wake_children(i64 %parent, i64 %workers) nounwind {
entry:
  %first = mul i64 %parent, $children
  %full = add i64 %first, $children
  %stop = call i64 @llvm.smin.i64(i64 %full, i64 %workers)
  %any = icmp slt i64 %first, %stop
  br i1 %any, label %begin, label %done
begin:
  fence seq_cst  ; pairs with @sleep: a thread sees the news, or is seen to be asleep
  br label %next
next:
  %child = phi i64 [%first, %begin], [%child.next, %next]
  call void @wake(i64 %child)
  %child.next = add i64 %child, 1
  %more = icmp slt i64 %child.next, %stop
  br i1 %more, label %next, label %done
done:
  ret void
}

define internal void @wake(i64 %index) nounwind {
entry:
  %worker = call ptr @worker(i64 %index)
  %asleep = getelementptr %Worker, ptr %worker, i64 0, i32 1
  %seen = load atomic i64, ptr %asleep monotonic, align 8
  %awake = icmp eq i64 %seen, 0
  br i1 %awake, label %done, label %rouse
rouse:
  %flag = atomicrmw xchg ptr %asleep, i64 0 acq_rel
  %retracted = icmp eq i64 %flag, 0
  br i1 %retracted, label %done, label %release
release:
  %lock.at = getelementptr %Worker, ptr %worker, i64 0, i32 2
  %lock = load ptr, ptr %lock.at
  %release.lock = load ptr, ptr $release_lock
  call void %release.lock(ptr %lock)
  br label %done
done:
  ret void
}

; Create the workers' locks and threads. If the system refuses a thread, its tasks get stolen.
define internal i1 @start(i64 %workers) nounwind {
entry:
  %started.at = getelementptr i64, ptr @state, i64 2
  br label %next
next:
  %index = load i64, ptr %started.at
  %ready = icmp sge i64 %index, %workers
  br i1 %ready, label %done, label %allocate
allocate:
  %allocate.lock = load ptr, ptr $allocate_lock
  %lock = call ptr %allocate.lock()
  %refused = icmp eq ptr %lock, null
  br i1 %refused, label %done, label %hold
hold:
  %worker = call ptr @worker(i64 %index)
  %lock.at = getelementptr %Worker, ptr %worker, i64 0, i32 2
  store ptr %lock, ptr %lock.at
  %acquire = load ptr, ptr $acquire_lock
  call i32 %acquire(ptr %lock, i64 0, i32 0)
  %index.next = add i64 %index, 1
  store i64 %index.next, ptr %started.at
  %caller = icmp eq i64 %index, 0
  br i1 %caller, label %next, label %start
start:
  %start.thread = load ptr, ptr $start_thread
  call void %start.thread(ptr @serve, i64 %index)
  br label %next
done:
  ret i1 %ready
}

define internal void @nap() nounwind {
  %acquire = load ptr, ptr $acquire_lock
  %held = load ptr, ptr $held_lock
  call i32 %acquire(ptr %held, i64 $nap_microseconds, i32 0)
  ret void
}

; Python times this loop, because the spin hint's duration differs tenfold between processors.
define internal void @pause(i64 %count) nounwind {
entry:
  br label %next
next:
  %left = phi i64 [%count, %entry], [%left.next, %next]
  call void $hint
  %left.next = sub i64 %left, 1
  %more = icmp sgt i64 %left.next, 0
  br i1 %more, label %next, label %done
done:
  ret void
}

; Change the pool's state by compare-and-swap.
define internal i1 @transition(i64 %from, i64 %to) alwaysinline {
  %result = cmpxchg ptr @state, i64 %from, i64 %to acquire acquire
  %changed = extractvalue {i64, i1} %result, 1
  ret i1 %changed
}

; Whether a stage later than the one seen has tasks for a worker, or its program is over.
define internal i1 @has_news(i64 %me, i64 %seen) alwaysinline {
  %ticket = call i64 @posted(i64 $posted_ticket)
  %workers = call i64 @posted(i64 $posted_workers)
  %later = icmp sgt i64 %ticket, %seen
  %wanted = icmp slt i64 %me, %workers
  %assigned = and i1 %later, %wanted
  %over = call i1 @is_over(i64 %me)
  %either = or i1 %assigned, %over
  ret i1 %either
}

define internal i1 @is_over(i64 %me) alwaysinline {
  %flag = call i64 @posted(i64 $posted_over)
  %ended = icmp ne i64 %flag, 0
  %caller = icmp eq i64 %me, 0
  %over = and i1 %ended, %caller
  ret i1 %over
}

define internal void @post(i64 %field, i64 %word) alwaysinline {
  %post = getelementptr %State, ptr @state, i64 0, i32 3
  %at = getelementptr i64, ptr %post, i64 %field
  store atomic i64 %word, ptr %at monotonic, align 8
  ret void
}

define internal i64 @posted(i64 %field) alwaysinline {
  %post = getelementptr %State, ptr @state, i64 0, i32 3
  %at = getelementptr i64, ptr %post, i64 %field
  %word = load atomic i64, ptr %at monotonic, align 8
  ret i64 %word
}

; A stage's tasks. After a failure there are none.
define internal i64 @tasks(ptr %stage, ptr %frame) alwaysinline {
  %tasks = load i64, ptr %stage
  %status = load i64, ptr %frame
  %failure = icmp eq i64 %status, $failed
  %left = select i1 %failure, i64 0, i64 %tasks
  ret i64 %left
}

define internal ptr @after(ptr %stage) alwaysinline {
  %words = call i64 @word(ptr %stage, i64 3)
  %following = getelementptr %Stage, ptr %stage, i64 1
  %end = getelementptr i64, ptr %following, i64 %words
  ret ptr %end
}

define internal ptr @worker(i64 %index) alwaysinline {
  %worker = getelementptr %State, ptr @state, i64 0, i32 2, i64 %index
  ret ptr %worker
}

define internal i64 @word(ptr %words, i64 %index) alwaysinline {
  %at = getelementptr i64, ptr %words, i64 %index
  %word = load i64, ptr %at
  ret i64 %word
}
"""
