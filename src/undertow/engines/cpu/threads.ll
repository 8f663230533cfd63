; Runs body(context, chunk) for every chunk. The threads live only for the call, so there is no
; pool to go stale in a forked child.

%Job = type { ptr, ptr, i64, i64 }  ; the body, its context, the number of chunks, the next chunk

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)
@ut_thread_count = external global i64

define internal ptr @ut_work(ptr %job) noinline {
entry:
  %body = load ptr, ptr %job
  %context_field = getelementptr %Job, ptr %job, i64 0, i32 1
  %chunks_field = getelementptr %Job, ptr %job, i64 0, i32 2
  %next = getelementptr %Job, ptr %job, i64 0, i32 3
  %context = load ptr, ptr %context_field
  %chunks = load i64, ptr %chunks_field
  br label %claim
claim:
  %chunk = atomicrmw add ptr %next, i64 1 monotonic
  %is_left = icmp slt i64 %chunk, %chunks
  br i1 %is_left, label %run, label %done
run:
  call void %body(ptr %context, i64 %chunk)
  br label %claim
done:
  ret ptr null
}

; Starts `count` threads, works alongside them, and waits for them. It does without any that the
; system refuses.
define internal void @ut_spread(ptr %job, i64 %count) noinline {
  %thread = alloca i64
  %is_alone = icmp sle i64 %count, 0
  br i1 %is_alone, label %work, label %start
start:
  %error = call i32 @pthread_create(ptr %thread, ptr null, ptr @ut_work, ptr %job)
  %has_started = icmp eq i32 %error, 0
  br i1 %has_started, label %join, label %work
join:
  %fewer = sub i64 %count, 1
  call void @ut_spread(ptr %job, i64 %fewer)
  %handle = load i64, ptr %thread
  %ignored = call i32 @pthread_join(i64 %handle, ptr null)
  ret void
work:
  %nothing = call ptr @ut_work(ptr %job)
  ret void
}

define internal void @ut_parallel(ptr %body, ptr %context, i64 %chunks, i64 %worthwhile) noinline {
  %job = alloca %Job
  %with_body = insertvalue %Job zeroinitializer, ptr %body, 0
  %with_context = insertvalue %Job %with_body, ptr %context, 1
  %complete = insertvalue %Job %with_context, i64 %chunks, 2
  store %Job %complete, ptr %job
  %allowed = load i64, ptr @ut_thread_count
  %is_limited = icmp slt i64 %allowed, %worthwhile
  %threads = select i1 %is_limited, i64 %allowed, i64 %worthwhile
  %others = sub i64 %threads, 1
  call void @ut_spread(ptr %job, i64 %others)
  ret void
}
