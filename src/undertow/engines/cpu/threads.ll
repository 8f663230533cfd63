; A lasting pool of threads, which runs one job at a time. A job that finds it taken runs alone.
; Each thread starts on its own range of chunks, which keeps that data in its cache from one job to
; the next, and then helps with the others.

%Job = type { ptr, ptr, i64, ptr, i64 }  ; the body, its context, the threads, their ranges, the status
%Range = type { i64, i64, [14 x i64] }  ; the next chunk and the end
%Claims = type { ptr, i64, i64 }  ; the job, the range in use, and how many are still to try
; Its state, the lock on which it sleeps, its job and its number. The first is the pool's own: whether
; that is taken, and in the last field how many workers it has.
%Worker = type { i64, ptr, ptr, i64, [12 x i64] }
; States: 0 idle, 1 offered a job, 2 busy, 3 asleep.

@ut_pool = external global %Worker
@ut_thread_count = external global i64
declare i64 @PyThread_start_new_thread(ptr, ptr)
declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i32 @usleep(i32)
declare i64 @ut_now(i32)
declare i64 @ut_poll(i64, i32, ptr)
declare i64 @llvm.smin.i64(i64, i64)

; The next chunk for this thread, or -1.
define i64 @ut_claim(ptr %claims) {
entry:
  %job = load ptr, ptr %claims
  %current_field = getelementptr %Claims, ptr %claims, i64 0, i32 1
  %left_field = getelementptr %Claims, ptr %claims, i64 0, i32 2
  %threads_field = getelementptr %Job, ptr %job, i64 0, i32 2
  %ranges_field = getelementptr %Job, ptr %job, i64 0, i32 3
  %status_field = getelementptr %Job, ptr %job, i64 0, i32 4
  %threads = load i64, ptr %threads_field
  %ranges = load ptr, ptr %ranges_field
  %status = load atomic i64, ptr %status_field monotonic, align 8
  %has_failed = icmp ne i64 %status, 0
  br i1 %has_failed, label %none, label %try
try:
  %current = load i64, ptr %current_field
  %next_field = getelementptr %Range, ptr %ranges, i64 %current
  %end_field = getelementptr %Range, ptr %ranges, i64 %current, i32 1
  %chunk = atomicrmw add ptr %next_field, i64 1 monotonic
  %end = load i64, ptr %end_field
  %is_left = icmp slt i64 %chunk, %end
  br i1 %is_left, label %found, label %move
move:
  %beyond = add i64 %current, 1
  %following = urem i64 %beyond, %threads
  store i64 %following, ptr %current_field
  %left = load i64, ptr %left_field
  %fewer = sub i64 %left, 1
  store i64 %fewer, ptr %left_field
  %has_more = icmp sgt i64 %fewer, 0
  br i1 %has_more, label %try, label %none
found:
  ret i64 %chunk
none:
  ret i64 -1
}

; The first failure becomes the job's status.
define internal void @work(ptr %job, i64 %thread) noinline {
  %claims = alloca %Claims
  %fields = load %Job, ptr %job
  %body = extractvalue %Job %fields, 0
  %context = extractvalue %Job %fields, 1
  %threads = extractvalue %Job %fields, 2
  %with_job = insertvalue %Claims poison, ptr %job, 0
  %with_range = insertvalue %Claims %with_job, i64 %thread, 1
  %complete = insertvalue %Claims %with_range, i64 %threads, 2
  store %Claims %complete, ptr %claims
  %status_field = getelementptr %Job, ptr %job, i64 0, i32 4
  %status = call i32 %body(ptr %context, ptr %claims, ptr %status_field, i64 %thread)
  %has_failed = icmp ne i32 %status, 0
  br i1 %has_failed, label %report, label %done
report:
  %wide = sext i32 %status to i64
  %ignored = cmpxchg ptr %status_field, i64 0, i64 %wide monotonic monotonic
  br label %done
done:
  ret void
}

; A worker's life. It stays awake for a tenth of a millisecond, as the next job is often that near.
define internal void @serve(ptr %worker) {
entry:
  %lock_field = getelementptr %Worker, ptr %worker, i64 0, i32 1
  %job_field = getelementptr %Worker, ptr %worker, i64 0, i32 2
  %number_field = getelementptr %Worker, ptr %worker, i64 0, i32 3
  %lock = load ptr, ptr %lock_field
  %number = load i64, ptr %number_field
  br label %idle
idle:
  %since = call i64 @ut_now(i32 $clock)
  br label %look
look:
  %state = load atomic i64, ptr %worker monotonic, align 8
  %is_offered = icmp eq i64 %state, 1
  br i1 %is_offered, label %accept, label %linger
linger:
  %now = call i64 @ut_now(i32 $clock)
  %waited = sub i64 %now, %since
  %is_tired = icmp sgt i64 %waited, 100000
  br i1 %is_tired, label %doze, label %look
doze:
  %dozing = cmpxchg ptr %worker, i64 0, i64 3 acq_rel monotonic
  %may_sleep = extractvalue { i64, i1 } %dozing, 1
  br i1 %may_sleep, label %sleep, label %idle
sleep:
  %woken = call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %idle
accept:
  %accepting = cmpxchg ptr %worker, i64 1, i64 2 acq_rel monotonic
  %has_accepted = extractvalue { i64, i1 } %accepting, 1
  br i1 %has_accepted, label %run, label %idle
run:
  %job = load ptr, ptr %job_field
  call void @work(ptr %job, i64 %number)
  store atomic i64 0, ptr %worker release, align 8
  br label %idle
}

; Starts workers until there are `wanted`, or the system refuses one. Returns how many may be used.
define internal i64 @hire(i64 %wanted) {
entry:
  %count_field = getelementptr %Worker, ptr @ut_pool, i64 0, i32 3
  br label %test
test:
  %count = load i64, ptr %count_field
  %is_short = icmp slt i64 %count, %wanted
  br i1 %is_short, label %allocate, label %done
allocate:
  %lock = call ptr @PyThread_allocate_lock()
  %has_lock = icmp ne ptr %lock, null
  br i1 %has_lock, label %start, label %done
start:
  %number = add i64 %count, 1
  %worker = getelementptr %Worker, ptr @ut_pool, i64 %number
  %lock_field = getelementptr %Worker, ptr %worker, i64 0, i32 1
  %number_field = getelementptr %Worker, ptr %worker, i64 0, i32 3
  %held = call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  store ptr %lock, ptr %lock_field
  store i64 %number, ptr %number_field
  %thread = call i64 @PyThread_start_new_thread(ptr @serve, ptr %worker)
  %has_started = icmp ne i64 %thread, -1
  br i1 %has_started, label %note, label %done
note:
  store i64 %number, ptr %count_field
  br label %test
done:
  %usable = call i64 @llvm.smin.i64(i64 %count, i64 %wanted)
  ret i64 %usable
}

define internal void @offer(ptr %job, i64 %number) {
  %worker = getelementptr %Worker, ptr @ut_pool, i64 %number
  %lock_field = getelementptr %Worker, ptr %worker, i64 0, i32 1
  %job_field = getelementptr %Worker, ptr %worker, i64 0, i32 2
  store ptr %job, ptr %job_field
  %state = atomicrmw xchg ptr %worker, i64 1 acq_rel
  %is_asleep = icmp eq i64 %state, 3
  br i1 %is_asleep, label %wake, label %done
wake:
  %lock = load ptr, ptr %lock_field
  call void @PyThread_release_lock(ptr %lock)
  br label %done
done:
  ret void
}

; Takes back an offer that has not been accepted, or waits. With a deadline, Ctrl-C fails the job.
define internal void @collect(i64 %number, ptr %status_field, ptr %deadline_field) {
entry:
  %worker = getelementptr %Worker, ptr @ut_pool, i64 %number
  %ignored = cmpxchg ptr %worker, i64 1, i64 0 acq_rel monotonic
  %since = call i64 @ut_now(i32 $clock)
  br label %look
look:
  %state = load atomic i64, ptr %worker acquire, align 8
  %is_busy = icmp eq i64 %state, 2
  br i1 %is_busy, label %linger, label %done
linger:
  %now = call i64 @ut_now(i32 $clock)
  %waited = sub i64 %now, %since
  %is_long = icmp sgt i64 %waited, 500000
  br i1 %is_long, label %rest, label %look
rest:
  %slept = call i32 @usleep(i32 50)
  %has_deadline = icmp ne ptr %deadline_field, null
  br i1 %has_deadline, label %poll, label %look
poll:
  %deadline = load i64, ptr %deadline_field
  %later = call i64 @ut_poll(i64 %deadline, i32 $clock, ptr %status_field)
  %is_stopped = icmp slt i64 %later, 0
  br i1 %is_stopped, label %stop, label %renew
renew:
  store i64 %later, ptr %deadline_field
  br label %look
stop:
  %first = cmpxchg ptr %status_field, i64 0, i64 $raised monotonic monotonic
  br label %look
done:
  ret void
}

; Runs body(context, claims, status, thread) on each thread. Returns the status.
define i64 @ut_parallel(ptr %body, ptr %context, i64 %chunks, ptr %deadline) {
entry:
  %job = alloca %Job, align 128
  %allowed = load i64, ptr @ut_thread_count
  %wanted = call i64 @llvm.smin.i64(i64 %chunks, i64 %allowed)
  %wants_help = icmp sgt i64 %wanted, 1
  br i1 %wants_help, label %take, label %divide
take:
  %taking = cmpxchg ptr @ut_pool, i64 0, i64 1 acquire monotonic
  %is_free = extractvalue { i64, i1 } %taking, 1
  br i1 %is_free, label %staff, label %divide
staff:
  %others = sub i64 %wanted, 1
  %hired = call i64 @hire(i64 %others)
  br label %divide
divide:
  %has_pool = phi i1 [false, %entry], [false, %take], [true, %staff]
  %helpers = phi i64 [0, %entry], [0, %take], [%hired, %staff]
  %threads = add i64 %helpers, 1
  %ranges = alloca %Range, i64 %threads, align 128
  %with_body = insertvalue %Job zeroinitializer, ptr %body, 0
  %with_context = insertvalue %Job %with_body, ptr %context, 1
  %with_threads = insertvalue %Job %with_context, i64 %threads, 2
  %complete = insertvalue %Job %with_threads, ptr %ranges, 3
  store %Job %complete, ptr %job
  %status_field = getelementptr %Job, ptr %job, i64 0, i32 4
  br label %cut
cut:
  %k = phi i64 [0, %divide], [%next_k, %cut]
  %start = phi i64 [0, %divide], [%end, %cut]
  %next_k = add i64 %k, 1
  %scaled = mul i64 %next_k, %chunks
  %end = udiv i64 %scaled, %threads
  %start_field = getelementptr %Range, ptr %ranges, i64 %k
  %end_field = getelementptr %Range, ptr %ranges, i64 %k, i32 1
  store i64 %start, ptr %start_field
  store i64 %end, ptr %end_field
  %is_cut = icmp eq i64 %next_k, %threads
  br i1 %is_cut, label %offering, label %cut
offering:
  %offered = phi i64 [0, %cut], [%to_offer, %offer]
  %to_offer = add i64 %offered, 1
  %has_offered = icmp eq i64 %offered, %helpers
  br i1 %has_offered, label %work, label %offer
offer:
  call void @offer(ptr %job, i64 %to_offer)
  br label %offering
work:
  call void @work(ptr %job, i64 0)
  br label %collecting
collecting:
  %collected = phi i64 [0, %work], [%to_collect, %collect]
  %to_collect = add i64 %collected, 1
  %has_collected = icmp eq i64 %collected, %helpers
  br i1 %has_collected, label %leave, label %collect
collect:
  call void @collect(i64 %to_collect, ptr %status_field, ptr %deadline)
  br label %collecting
leave:
  br i1 %has_pool, label %release, label %done
release:
  store atomic i64 0, ptr @ut_pool release, align 8
  br label %done
done:
  %status = load i64, ptr %status_field
  ret i64 %status
}
