; What every library needs beside its kernels: the CPU's features, threads, memory and weights.

%Weights = type { ptr, ptr }   ; the mapped file, and the kept block

@cpu_once = internal global i32 0
@cpu = internal global i256 0, align 32
@pool_once = internal global i32 0
@spare = internal global ptr null   ; the scratch block of the last call, with its size in front

define i256 @features() nounwind {
  call i32 @pthread_once(ptr @cpu_once, ptr @look_at_cpu)
  %bits = load i256, ptr @cpu
  ret i256 %bits
}

define internal void @look_at_cpu() nounwind {
  %bits = call i256 @cpu_bits()
  store i256 %bits, ptr @cpu
  ret void
}

; The linker keeps one of these, so the libraries of a program share their threads.
define weak_odr void @$pool(ptr %task, ptr %context, i64 %count, i64 %allowed) nounwind {
  call i32 @pthread_once(ptr @pool_once, ptr @start_pool)
  call void @run(ptr %task, ptr %context, i64 %count, i64 %allowed)
  ret void
}

define internal void @start_pool() nounwind {
  call void @reset()
  call i32 @pthread_atfork(ptr null, ptr null, ptr @reset)
  ret void
}

; For 0, as many as the caller has cores.
define i64 @thread_count(i32 %wanted) nounwind {
entry:
  %set = alloca i1024
  %is_given = icmp ne i32 %wanted, 0
  br i1 %is_given, label %done, label %count
count:
  store i1024 0, ptr %set
  call i32 @sched_getaffinity(i32 0, i64 128, ptr %set)
  %bits = load i1024, ptr %set
  %ones = call i1024 @llvm.ctpop.i1024(i1024 %bits)
  %cores = trunc i1024 %ones to i32
  br label %done
done:
  %number = phi i32 [%wanted, %entry], [%cores, %count]
  %some = call i32 @llvm.smax.i32(i32 %number, i32 1)
  %allowed = call i32 @llvm.smin.i32(i32 %some, i32 $most_threads)
  %wide = zext i32 %allowed to i64
  ret i64 %wide
}

define i32 @no_signals(ptr %looked) nounwind {
  ret i32 0
}

; Null if there is no room. A large block gets huge pages.
define ptr @aligned(i64 %bytes) nounwind {
entry:
  %place = alloca ptr
  %is_large = icmp uge i64 %bytes, 4194304
  %alignment = select i1 %is_large, i64 2097152, i64 64
  %some = call i64 @llvm.umax.i64(i64 %bytes, i64 1)
  %error = call i32 @posix_memalign(ptr %place, i64 %alignment, i64 %some)
  %failed = icmp ne i32 %error, 0
  br i1 %failed, label %none, label %got
none:
  ret ptr null
got:
  %block = load ptr, ptr %place
  br i1 %is_large, label %advise, label %done
advise:
  call i32 @madvise(ptr %block, i64 %bytes, i32 14)   ; MADV_HUGEPAGE
  br label %done
done:
  ret ptr %block
}

; The page faults of a fresh block can cost more than a call, so one is kept for the next.
define ptr @take_scratch(i64 %bytes) nounwind {
entry:
  %old = atomicrmw xchg ptr @spare, ptr null acquire
  %has_none = icmp eq ptr %old, null
  br i1 %has_none, label %allocate, label %compare
compare:
  %held = load i64, ptr %old
  %fits = icmp uge i64 %held, %bytes
  br i1 %fits, label %done, label %allocate
allocate:
  call void @free(ptr %old)
  %total = call i64 @llvm.uadd.sat.i64(i64 %bytes, i64 64)
  %new = call ptr @aligned(i64 %total)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %none, label %label
none:
  ret ptr null
label:
  store i64 %bytes, ptr %new
  br label %done
done:
  %block = phi ptr [%old, %compare], [%new, %label]
  %scratch = getelementptr i8, ptr %block, i64 64
  ret ptr %scratch
}

define void @return_scratch(ptr %scratch) nounwind {
  %block = getelementptr i8, ptr %scratch, i64 -64
  %other = atomicrmw xchg ptr @spare, ptr %block acq_rel
  call void @free(ptr %other)
  ret void
}

; Maps a file of this size that starts with these bytes. Gives a status.
define i32 @map_file(ptr %path, i64 %size, ptr %start, i64 %length, ptr %result) nounwind {
entry:
  %file = call i32 (ptr, i32, ...) @open(ptr %path, i32 526336)   ; O_CLOEXEC and O_NONBLOCK
  %is_open = icmp sge i32 %file, 0
  br i1 %is_open, label %measure, label %unreadable
measure:
  %found = call i64 @lseek(i32 %file, i64 0, i32 2)
  %is_whole = icmp eq i64 %found, %size
  br i1 %is_whole, label %map, label %other_size
other_size:
  call i32 @close(i32 %file)
  ret i32 $wrong_weights
map:
  %bytes = call ptr @mmap(ptr null, i64 %size, i32 1, i32 2, i32 %file, i64 0)   ; read, private
  call i32 @close(i32 %file)
  %failed = icmp eq ptr %bytes, inttoptr (i64 -1 to ptr)
  br i1 %failed, label %unreadable, label %compare
compare:
  %difference = call i32 @memcmp(ptr %bytes, ptr %start, i64 %length)
  %is_ours = icmp eq i32 %difference, 0
  br i1 %is_ours, label %done, label %foreign
foreign:
  call i32 @munmap(ptr %bytes, i64 %size)
  ret i32 $wrong_weights
unreadable:
  ret i32 $unreadable_weights
done:
  store ptr %bytes, ptr %result
  ret i32 0
}

define void @drop_weights(ptr %weights, i64 %size) nounwind {
entry:
  %is_null = icmp eq ptr %weights, null
  br i1 %is_null, label %done, label %drop
drop:
  %parts = load %Weights, ptr %weights
  %file = extractvalue %Weights %parts, 0
  %kept = extractvalue %Weights %parts, 1
  call i32 @munmap(ptr %file, i64 %size)
  call void @free(ptr %kept)
  call void @free(ptr %weights)
  br label %done
done:
  ret void
}

$architecture
declare void @run(ptr, ptr, i64, i64)
declare void @reset()
declare i32 @pthread_once(ptr, ptr)
declare i32 @pthread_atfork(ptr, ptr, ptr)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @posix_memalign(ptr, i64, i64)
declare i32 @madvise(ptr, i64, i32)
declare void @free(ptr)
declare i32 @open(ptr, i32, ...)
declare i64 @lseek(i32, i64, i32)
declare i32 @close(i32)
declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare i32 @munmap(ptr, i64)
declare i32 @memcmp(ptr, ptr, i64)
