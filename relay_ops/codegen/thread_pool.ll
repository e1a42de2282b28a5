; The thread pool that runs our kernels' parallel loops. It is LLVM IR because TVM can compile that with no C compiler.
;
; Every library of kernels links a copy, and the dynamic loader points them all at the first that was loaded.
; A launch borrows workers that no other launch holds, posts one task to each, runs task 0, and waits for the rest.
; It never waits for a worker to become free or to wake, so it cannot deadlock.

; A GNU unique symbol has one definition in a process, even among libraries that are loaded apart, and the library
; that holds it is never unloaded. Raise the number when a new release's kernels must not use an older one's pool.
module asm ".pushsection .data"
module asm ".type relay_ops_thread_pool_1, %gnu_unique_object"
module asm ".size relay_ops_thread_pool_1, 8"
module asm ".balign 8"
module asm "relay_ops_thread_pool_1: .quad relay_ops_launch"
module asm ".popsection"
@relay_ops_thread_pool_1 = external global ptr

; Compiled code launches through this pointer. TVM would point it at its own pool, but cannot see a hidden one.
@__TVMBackendParallelLaunch = hidden global ptr @launch_in_first_copy

; Callers and the worker write to different cache lines, but for the handing over of a task.
%Worker = type {
  i32,        ; 0 state: 0 spinning, 1 asleep, 2 a task is posted, 3 it is running
  i32,        ; 1 the task's number
  ptr,        ; 2 its %Launch
  ptr,        ; 3 the error that it raised, or null
  [13 x i64], ; 4 the semaphore to sleep on, and padding
  i32,        ; 5 whether a launch holds this worker
  i32,        ; 6 whether its thread has been started
  [15 x i64]
}
%Launch = type {
  ptr, i32,   ; 0, 1 TVM's TVMParallelGroupEnv: no barrier, and the number of threads that share the loop
  ptr, ptr    ; 2, 3 the task's function and its closure
}

@workers = internal global [1023 x %Worker] zeroinitializer, align 128
; The most threads that any launch has wanted, its caller among them. There are never more than that, less one, workers.
@budget = internal global i32 0, align 128
; The launches under way.
@launches = internal global i32 0
@fork_handler_once = internal global i32 0
@thread_name = private constant [10 x i8] c"relay-ops\00"

define internal i32 @launch_in_first_copy(ptr %function, ptr %closure, i32 %unused) nounwind {
  %launch = load ptr, ptr @relay_ops_thread_pool_1
  %status = tail call i32 %launch(ptr %function, ptr %closure)
  ret i32 %status
}

; Returns 0, or else a task's error is raised in this thread.
define hidden i32 @relay_ops_launch(ptr %function, ptr %closure) nounwind {
entry:
  %team = alloca [1024 x ptr]
  %launch = alloca %Launch, align 64
  call i32 @pthread_once(ptr @fork_handler_once, ptr @register_fork_handler)
  ; TVM does not pass the loop's extent, but `Builder.parallel` has it captured first.
  %extent = load i64, ptr %closure
  %clamped = call i64 @llvm.umin.i64(i64 %extent, i64 1024)
  %wanted = trunc i64 %clamped to i32
  %old.budget = atomicrmw umax ptr @budget, i32 %wanted monotonic
  %budget = call i32 @llvm.umax.i32(i32 %old.budget, i32 %wanted)
  ; Launches that overlap split the budget, so that many callers do not crowd the cores with workers too.
  %others = atomicrmw add ptr @launches, i32 1 monotonic
  %launches = add i32 %others, 1
  %share = udiv i32 %budget, %launches
  %allowed = call i32 @llvm.umin.i32(i32 %share, i32 %wanted)
  %threads = call i32 @borrow(ptr %team, i32 %allowed, i32 %budget)
  %with.threads = insertvalue %Launch zeroinitializer, i32 %threads, 1
  %with.function = insertvalue %Launch %with.threads, ptr %function, 2
  %with.closure = insertvalue %Launch %with.function, ptr %closure, 3
  store %Launch %with.closure, ptr %launch
  br label %each.post
each.post:
  %i = phi i32 [1, %entry], [%i.next, %post]
  %more.to.post = icmp ult i32 %i, %threads
  br i1 %more.to.post, label %post, label %own.task
post:
  %i.at = getelementptr ptr, ptr %team, i32 %i
  %idle = load ptr, ptr %i.at
  call void @post(ptr %idle, ptr %launch, i32 %i)
  %i.next = add i32 %i, 1
  br label %each.post
own.task:
  %own.status = call i32 %function(i32 0, ptr %launch, ptr %closure)
  br label %each.finish
each.finish:
  %j = phi i32 [1, %own.task], [%j.next, %finish]
  %status = phi i32 [%own.status, %own.task], [%status.next, %finish]
  %more.to.finish = icmp ult i32 %j, %threads
  br i1 %more.to.finish, label %finish, label %done
finish:
  %j.at = getelementptr ptr, ptr %team, i32 %j
  %busy = load ptr, ptr %j.at
  %its.status = call i32 @finish(ptr %busy)
  %status.next = or i32 %status, %its.status
  %j.next = add i32 %j, 1
  br label %each.finish
done:
  atomicrmw sub ptr @launches, i32 1 monotonic
  ret i32 %status
}

; Fills `team` from place 1, and returns its size with the caller. Taking the first free workers keeps each task of a
; lone caller on one thread from launch to launch, and so with its data in that core's cache.
define internal i32 @borrow(ptr %team, i32 %allowed, i32 %budget) nounwind {
entry:
  br label %each
each:
  %number = phi i32 [0, %entry], [%next, %try], [%next, %take]
  %size = phi i32 [1, %entry], [%size, %try], [%grown, %take]
  %next = add i32 %number, 1
  %exists = icmp ult i32 %next, %budget
  %is.needed = icmp ult i32 %size, %allowed
  %go.on = and i1 %exists, %is.needed
  br i1 %go.on, label %try, label %done
try:
  %worker = getelementptr %Worker, ptr @workers, i32 %number
  %held.at = getelementptr %Worker, ptr %worker, i32 0, i32 5
  %held = atomicrmw xchg ptr %held.at, i32 1 acquire
  %was.free = icmp eq i32 %held, 0
  br i1 %was.free, label %take, label %each
take:
  call void @start(ptr %worker)
  %place = getelementptr ptr, ptr %team, i32 %size
  store ptr %worker, ptr %place
  %grown = add i32 %size, 1
  br label %each
done:
  ret i32 %size
}

; Starts the worker's thread if it has none. It inherits a mask that leaves every signal to the program's own threads.
; If the system has no thread to give, `finish` runs the worker's tasks.
define internal void @start(ptr %worker) nounwind {
entry:
  %all = alloca [16 x i64]
  %mask = alloca [16 x i64]
  %thread = alloca i64
  %started.at = getelementptr %Worker, ptr %worker, i32 0, i32 6
  %started = load i32, ptr %started.at
  %is.new = icmp eq i32 %started, 0
  br i1 %is.new, label %create, label %done
create:
  store i32 1, ptr %started.at
  %semaphore = getelementptr %Worker, ptr %worker, i32 0, i32 4
  call i32 @sem_init(ptr %semaphore, i32 0, i32 0)
  call i32 @sigfillset(ptr %all)
  call i32 @pthread_sigmask(i32 2, ptr %all, ptr %mask)  ; SIG_SETMASK
  call i32 @pthread_create(ptr %thread, ptr null, ptr @work, ptr %worker)
  call i32 @pthread_sigmask(i32 2, ptr %mask, ptr null)
  br label %done
done:
  ret void
}

define internal void @post(ptr %worker, ptr %launch, i32 %task) nounwind {
entry:
  %task.at = getelementptr %Worker, ptr %worker, i32 0, i32 1
  store i32 %task, ptr %task.at
  %launch.at = getelementptr %Worker, ptr %worker, i32 0, i32 2
  store ptr %launch, ptr %launch.at
  %state = atomicrmw xchg ptr %worker, i32 2 release  ; The worker that takes the task sees all that we wrote.
  %was.asleep = icmp eq i32 %state, 1
  br i1 %was.asleep, label %wake, label %done
wake:
  %semaphore = getelementptr %Worker, ptr %worker, i32 0, i32 4
  call i32 @sem_post(ptr %semaphore)
  br label %done
done:
  ret void
}

; Runs the posted task, unless there is none or another thread takes it first. Returns whether it did.
define internal i1 @take_task(ptr %worker) nounwind {
entry:
  %state = load atomic i32, ptr %worker monotonic, align 4
  %is.posted = icmp eq i32 %state, 2
  br i1 %is.posted, label %take, label %none
take:
  %exchange = cmpxchg ptr %worker, i32 2, i32 3 acquire monotonic
  %is.ours = extractvalue {i32, i1} %exchange, 1
  br i1 %is.ours, label %run, label %none
run:
  %task.at = getelementptr %Worker, ptr %worker, i32 0, i32 1
  %task = load i32, ptr %task.at
  %launch.at = getelementptr %Worker, ptr %worker, i32 0, i32 2
  %launch = load ptr, ptr %launch.at
  %fields = load %Launch, ptr %launch
  %function = extractvalue %Launch %fields, 2
  %closure = extractvalue %Launch %fields, 3
  %status = call i32 %function(i32 %task, ptr %launch, ptr %closure)
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %keep.error, label %done
keep.error:
  %error.at = getelementptr %Worker, ptr %worker, i32 0, i32 3
  call void @TVMFFIErrorMoveFromRaised(ptr %error.at)
  br label %done
done:
  store atomic i32 0, ptr %worker release, align 4  ; The caller that sees this sees all that the task wrote.
  ret i1 true
none:
  ret i1 false
}

; Sees the worker's task to its end, and gives the worker back. One that has not begun by now is asleep or has no core,
; so the caller does the task sooner itself.
define internal i32 @finish(ptr %worker) nounwind {
entry:
  call i1 @take_task(ptr %worker)
  br label %look
look:
  %state = load atomic i32, ptr %worker acquire, align 4
  %is.done = icmp ult i32 %state, 2
  br i1 %is.done, label %check, label %wait
wait:
  call i32 @sched_yield()
  br label %look
check:
  %error.at = getelementptr %Worker, ptr %worker, i32 0, i32 3
  %error = load ptr, ptr %error.at
  %failed = icmp ne ptr %error, null
  br i1 %failed, label %raise, label %done
raise:
  call void @TVMFFIErrorSetRaised(ptr %error)
  call i32 @TVMFFIObjectDecRef(ptr %error)
  store ptr null, ptr %error.at
  br label %done
done:
  %held.at = getelementptr %Worker, ptr %worker, i32 0, i32 5
  store atomic i32 0, ptr %held.at release, align 4
  %status = sext i1 %failed to i32
  ret i32 %status
}

; A worker's life. It looks for a task 3000 times, which spans the gaps within a network's call, and then sleeps.
define internal ptr @work(ptr %worker) nounwind {
entry:
  call i32 (i32, ...) @prctl(i32 15, ptr @thread_name)  ; PR_SET_NAME
  br label %look
look:
  %misses = phi i32 [0, %entry], [0, %look], [%misses.next, %wait], [0, %doze], [0, %sleep]
  %ran = call i1 @take_task(ptr %worker)
  br i1 %ran, label %look, label %wait
wait:
  call i32 @sched_yield()
  %misses.next = add i32 %misses, 1
  %is.patient = icmp ult i32 %misses.next, 3000
  br i1 %is.patient, label %look, label %doze
doze:
  %exchange = cmpxchg ptr %worker, i32 0, i32 1 monotonic monotonic
  %state = extractvalue {i32, i1} %exchange, 0
  %has.no.task = icmp ult i32 %state, 2
  br i1 %has.no.task, label %sleep, label %look
sleep:
  %semaphore = getelementptr %Worker, ptr %worker, i32 0, i32 4
  call i32 @sem_wait(ptr %semaphore)
  br label %look
}

define internal void @register_fork_handler() nounwind {
  ; This is `pthread_atfork`, which glibc has only in a static library.
  call i32 @__register_atfork(ptr null, ptr null, ptr @forget_workers, ptr null)
  ret void
}

; A forked child has none of its parent's threads. It starts its own as it needs them.
define internal void @forget_workers() nounwind {
  %budget = atomicrmw xchg ptr @budget, i32 0 monotonic
  %count = call i32 @llvm.usub.sat.i32(i32 %budget, i32 1)
  %bytes = mul i32 %count, 256  ; the size of a %Worker
  call void @llvm.memset.p0.i32(ptr @workers, i8 0, i32 %bytes, i1 false)
  store i32 0, ptr @launches
  ret void
}

declare void @TVMFFIErrorMoveFromRaised(ptr)
declare void @TVMFFIErrorSetRaised(ptr)
declare i32 @TVMFFIObjectDecRef(ptr)
declare i32 @__register_atfork(ptr, ptr, ptr, ptr)
declare i32 @prctl(i32, ...)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_once(ptr, ptr)
declare i32 @pthread_sigmask(i32, ptr, ptr)
declare i32 @sched_yield()
declare i32 @sem_init(ptr, i32, i32)
declare i32 @sem_post(ptr)
declare i32 @sem_wait(ptr)
declare i32 @sigfillset(ptr)
