; What all compiled code shares, which is mostly memory management. A workspace is an array of
; slots that outlives a call, so that later calls allocate nothing. A function that returns memory
; returns null when it runs out.

; The block, its capacity, the bytes in use, and those in use in it and all earlier blocks.
%Slot = type { ptr, i64, i64, i64 }

declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare i64 @llvm.umax.i64(i64, i64)
declare ptr @llvm.ptrmask.p0.i64(ptr, i64)
declare i32 @madvise(ptr, i64, i32)
declare i32 @clock_gettime(i32, ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()

; A block starts 64 bytes into its allocation, after a link to the slot's previous block.
define internal ptr @new_block(ptr %slot, i64 %bytes, ptr %previous) {
  %rounded = or i64 %bytes, 63
  %capacity = add i64 %rounded, 1
  %size = add i64 %rounded, 65
  %is_absurd = icmp ugt i64 %bytes, 281474976710656
  br i1 %is_absurd, label %fail, label %allocate
allocate:
  %start = call ptr @aligned_alloc(i64 64, i64 %size)
  %failed = icmp eq ptr %start, null
  br i1 %failed, label %fail, label %weigh
weigh:
  %is_large = icmp uge i64 %size, 4194304
  br i1 %is_large, label %advise, label %done
advise:  ; ask Linux for huge pages, as NumPy does. Other systems reject the advice.
  %page = call ptr @llvm.ptrmask.p0.i64(ptr %start, i64 -4096)
  %ignored = call i32 @madvise(ptr %page, i64 %size, i32 14)
  br label %done
done:
  store ptr %previous, ptr %start
  %block = getelementptr i8, ptr %start, i64 64
  %capacity_field = getelementptr %Slot, ptr %slot, i64 0, i32 1
  store ptr %block, ptr %slot
  store i64 %capacity, ptr %capacity_field
  ret ptr %block
fail:
  ret ptr null
}

define internal void @free_chain(ptr %first) {
entry:
  br label %test
test:
  %block = phi ptr [%first, %entry], [%previous, %release]
  %is_end = icmp eq ptr %block, null
  br i1 %is_end, label %done, label %release
release:
  %start = getelementptr i8, ptr %block, i64 -64
  %previous = load ptr, ptr %start
  call void @free(ptr %start)
  br label %test
done:
  ret void
}

; The slot's block, with room for `bytes`, of which the first `kept` are preserved.
define ptr @ut_reserve(ptr %slot, i64 %bytes, i64 %kept) {
  %block = load ptr, ptr %slot
  %capacity_field = getelementptr %Slot, ptr %slot, i64 0, i32 1
  %capacity = load i64, ptr %capacity_field
  %fits = icmp ult i64 %bytes, %capacity
  br i1 %fits, label %unchanged, label %grow
grow:
  %doubled = shl i64 %kept, 1
  %wanted = call i64 @llvm.umax.i64(i64 %bytes, i64 %doubled)
  %new = call ptr @new_block(ptr %slot, i64 %wanted, ptr null)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %done, label %move
move:
  call void @llvm.memcpy.p0.p0.i64(ptr %new, ptr %block, i64 %kept, i1 false)
  call void @free_chain(ptr %block)
  br label %done
done:
  ret ptr %new
unchanged:
  ret ptr %block
}

; Memory from the first of several slots into which none of the `count` live pointers points.
define ptr @ut_rotate(ptr %slots, i64 %bytes, ptr %live, i64 %count) {
entry:
  br label %try
try:
  %slot = phi ptr [%slots, %entry], [%next_slot, %taken]
  %block = load i64, ptr %slot
  %capacity_field = getelementptr %Slot, ptr %slot, i64 0, i32 1
  %capacity = load i64, ptr %capacity_field
  br label %test
test:
  %k = phi i64 [0, %try], [%next_k, %compare]
  %is_free = icmp eq i64 %k, %count
  br i1 %is_free, label %found, label %compare
compare:
  %field = getelementptr i64, ptr %live, i64 %k
  %pointer = load i64, ptr %field
  %distance = sub i64 %pointer, %block
  %is_inside = icmp ult i64 %distance, %capacity
  %next_k = add i64 %k, 1
  br i1 %is_inside, label %taken, label %test
taken:
  %next_slot = getelementptr %Slot, ptr %slot, i64 1
  br label %try
found:
  %memory = call ptr @ut_reserve(ptr %slot, i64 %bytes, i64 0)
  ret ptr %memory
}

; Memory that stays valid until the slot is reset.
define ptr @ut_bump(ptr %slot, i64 %bytes) {
  %block = load ptr, ptr %slot
  %capacity_field = getelementptr %Slot, ptr %slot, i64 0, i32 1
  %used_field = getelementptr %Slot, ptr %slot, i64 0, i32 2
  %total_field = getelementptr %Slot, ptr %slot, i64 0, i32 3
  %capacity = load i64, ptr %capacity_field
  %used = load i64, ptr %used_field
  %total = load i64, ptr %total_field
  %padded = add i64 %bytes, 63
  %size = and i64 %padded, -64
  %new_total = add i64 %total, %size
  store i64 %new_total, ptr %total_field
  %end = add i64 %used, %size
  %fits = icmp ult i64 %end, %capacity
  br i1 %fits, label %advance, label %grow
advance:
  store i64 %end, ptr %used_field
  %memory = getelementptr i8, ptr %block, i64 %used
  ret ptr %memory
grow:
  %doubled = shl i64 %capacity, 1
  %wanted = add i64 %doubled, %size
  %new = call ptr @new_block(ptr %slot, i64 %wanted, ptr %block)
  store i64 %size, ptr %used_field
  ret ptr %new
}

; Leaves one block that would have held everything, so that the same work next gets no new pages.
define void @ut_reset(ptr %slot) {
  %block = load ptr, ptr %slot
  %is_empty = icmp eq ptr %block, null
  br i1 %is_empty, label %done, label %trim
trim:
  %start = getelementptr i8, ptr %block, i64 -64
  %previous = load ptr, ptr %start
  call void @free_chain(ptr %previous)
  store ptr null, ptr %start
  br label %done
done:
  %used_field = getelementptr %Slot, ptr %slot, i64 0, i32 2
  %total_field = getelementptr %Slot, ptr %slot, i64 0, i32 3
  %total = load i64, ptr %total_field
  store i64 0, ptr %used_field
  store i64 0, ptr %total_field
  %capacity_field = getelementptr %Slot, ptr %slot, i64 0, i32 1
  %capacity = load i64, ptr %capacity_field
  %fits = icmp ult i64 %total, %capacity
  br i1 %fits, label %ready, label %grow
grow:
  %may_be_null = call ptr @ut_reserve(ptr %slot, i64 %total, i64 0)
  br label %ready
ready:
  ret void
}

; Frees blocks until those that are left hold at most `budget` bytes. A slot's total stays if it
; is within the budget, since one block of that size can be kept next time.
define void @ut_release(ptr %slots, i64 %count, i64 %budget) {
entry:
  br label %test
test:
  %k = phi i64 [0, %entry], [%next_k, %weigh], [%next_k, %release]
  %left = phi i64 [%budget, %entry], [%rest, %weigh], [%left, %release]
  %is_end = icmp eq i64 %k, %count
  br i1 %is_end, label %done, label %weigh
weigh:
  %slot = getelementptr %Slot, ptr %slots, i64 %k
  %capacity_field = getelementptr %Slot, ptr %slot, i64 0, i32 1
  %capacity = load i64, ptr %capacity_field
  %total_field = getelementptr %Slot, ptr %slot, i64 0, i32 3
  %total = load i64, ptr %total_field
  %weight = call i64 @llvm.umax.i64(i64 %capacity, i64 %total)
  %rest = sub i64 %left, %weight
  %next_k = add i64 %k, 1
  %fits = icmp ule i64 %weight, %left
  br i1 %fits, label %test, label %release
release:
  %block = load ptr, ptr %slot
  call void @free_chain(ptr %block)
  store %Slot zeroinitializer, ptr %slot
  %would_fit = icmp ult i64 %total, %left
  %remembered = select i1 %would_fit, i64 %total, i64 0
  store i64 %remembered, ptr %total_field
  br label %test
done:
  ret void
}

; In nanoseconds.
define i64 @ut_now(i32 %clock) {
  %time = alloca [2 x i64]
  %ignored = call i32 @clock_gettime(i32 %clock, ptr %time)
  %fraction_field = getelementptr i64, ptr %time, i64 1
  %seconds = load i64, ptr %time
  %fraction = load i64, ptr %fraction_field
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  ret i64 %now
}

; Runs Python's signal handlers if the deadline has passed: no more than five times a second, as
; the GIL may be slow to get. Returns the next deadline, or -1 if a handler raised or another thread
; of the same job has failed. Zero starts.
define i64 @ut_poll(i64 %deadline, i32 %clock, ptr %verdict) {
  %is_in_a_job = icmp ne ptr %verdict, null
  br i1 %is_in_a_job, label %ask, label %time
ask:
  %status = load atomic i64, ptr %verdict monotonic, align 8
  %has_failed = icmp ne i64 %status, 0
  br i1 %has_failed, label %stop, label %time
stop:
  ret i64 -1
time:
  %now = call i64 @ut_now(i32 %clock)
  %next = add i64 %now, 200000000
  %is_first = icmp eq i64 %deadline, 0
  %current = select i1 %is_first, i64 %next, i64 %deadline
  %is_due = icmp sge i64 %now, %current
  br i1 %is_due, label %handle, label %wait
handle:
  %gil = call i32 @PyGILState_Ensure()
  %error = call i32 @PyErr_CheckSignals()
  call void @PyGILState_Release(i32 %gil)
  %has_raised = icmp ne i32 %error, 0
  %result = select i1 %has_raised, i64 -1, i64 %next
  ret i64 %result
wait:
  ret i64 %current
}

define i64 @ut_power(i64 %x, i64 %n) {
entry:
  br label %step
step:
  %base = phi i64 [%x, %entry], [%squared, %step]
  %bits = phi i64 [%n, %entry], [%rest, %step]
  %product = phi i64 [1, %entry], [%result, %step]
  %is_odd = trunc i64 %bits to i1
  %factor = select i1 %is_odd, i64 %base, i64 1
  %result = mul i64 %product, %factor
  %squared = mul i64 %base, %base
  %rest = lshr i64 %bits, 1
  %is_done = icmp eq i64 %rest, 0
  br i1 %is_done, label %done, label %step
done:
  ret i64 %result
}
