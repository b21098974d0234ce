; A memory handler for NumPy (NEP 49). NumPy holds the GIL when it calls one, so there is no lock.

%Allocator = type { ptr, ptr, ptr, ptr, ptr }   ; context, malloc, calloc, realloc, free
%Handler = type { [127 x i8], i8, %Allocator }  ; name, version
%Header = type { ptr, i64 }                     ; before a block: what NumPy's own gave, and its room

; Its context is NumPy's own handler, which asks for huge pages.
@handler = global %Handler { [127 x i8] c"$name", i8 1,
  %Allocator { ptr null, ptr @take, ptr @take_zeroed, ptr @resize, ptr @give_back } }
@capsule_name = global [12 x i8] c"mem_handler\00"
@idle = internal global [$slots x ptr] zeroinitializer
@idle_count = internal global i64 0
@idle_bytes = internal global i64 0

define internal ptr @take(ptr %numpy, i64 %size) nounwind {
entry:
  ; Similar sizes share blocks: the room is a multiple of a page, and at most an eighth too large.
  %zeros = call i64 @llvm.ctlz.i64(i64 %size, i1 false)
  %top = lshr i64 -1, %zeros
  %sixteenth = lshr i64 %top, 4
  %grain = or i64 %sixteenth, 4095
  %last = sub i64 %size, 1
  %rounded = or i64 %last, %grain
  %room = add i64 %rounded, 1
  %count = load i64, ptr @idle_count
  br label %next
next:
  %left = phi i64 [%count, %entry], [%slot, %compare]
  %has_more = icmp sgt i64 %left, 0
  br i1 %has_more, label %compare, label %new
compare:
  %slot = sub i64 %left, 1
  %place = getelementptr ptr, ptr @idle, i64 %slot
  %block = load ptr, ptr %place
  %its_room = call i64 @room_of(ptr %block)
  %fits = icmp eq i64 %its_room, %room
  br i1 %fits, label %reuse, label %next
reuse:
  %fewer = sub i64 %count, 1
  %last_place = getelementptr ptr, ptr @idle, i64 %fewer
  %moved = load ptr, ptr %last_place
  store ptr %moved, ptr %place
  store i64 %fewer, ptr @idle_count
  %bytes = load i64, ptr @idle_bytes
  %fewer_bytes = sub i64 %bytes, %room
  store i64 %fewer_bytes, ptr @idle_bytes
  ret ptr %block
new:
  %handler = load %Handler, ptr %numpy
  %context = extractvalue %Handler %handler, 2, 0
  %malloc = extractvalue %Handler %handler, 2, 1
  %whole = add i64 %room, $margin
  %raw = call ptr %malloc(ptr %context, i64 %whole)
  %failed = icmp eq ptr %raw, null
  br i1 %failed, label %nothing, label %align
align:
  %beyond = getelementptr i8, ptr %raw, i64 $margin
  %aligned = call ptr @llvm.ptrmask.p0.i64(ptr %beyond, i64 -$alignment)
  %header = getelementptr %Header, ptr %aligned, i64 -1
  store ptr %raw, ptr %header
  %room_field = getelementptr %Header, ptr %header, i32 0, i32 1
  store i64 %room, ptr %room_field
  ret ptr %aligned
nothing:
  ret ptr null
}

define internal void @give_back(ptr %numpy, ptr %block, i64) nounwind {
entry:
  %is_null = icmp eq ptr %block, null
  br i1 %is_null, label %done, label %weigh
weigh:
  %room = call i64 @room_of(ptr %block)
  %is_huge = icmp ugt i64 %room, $most_idle
  br i1 %is_huge, label %let_go, label %check_space
let_go:
  call void @release(ptr %numpy, ptr %block)
  br label %done
check_space:
  %count = load i64, ptr @idle_count
  %bytes = load i64, ptr @idle_bytes
  %more_bytes = add i64 %bytes, %room
  %too_large = icmp ugt i64 %more_bytes, $most_idle
  %too_many = icmp eq i64 %count, $slots
  %is_full = or i1 %too_large, %too_many
  br i1 %is_full, label %empty, label %keep
empty:
  %left = phi i64 [%count, %check_space], [%slot, %empty]
  %slot = sub i64 %left, 1
  %old_place = getelementptr ptr, ptr @idle, i64 %slot
  %old = load ptr, ptr %old_place
  call void @release(ptr %numpy, ptr %old)
  %has_more = icmp sgt i64 %slot, 0
  br i1 %has_more, label %empty, label %keep
keep:
  %free_slot = phi i64 [%count, %check_space], [0, %empty]
  %new_bytes = phi i64 [%more_bytes, %check_space], [%room, %empty]
  %place = getelementptr ptr, ptr @idle, i64 %free_slot
  store ptr %block, ptr %place
  %new_count = add i64 %free_slot, 1
  store i64 %new_count, ptr @idle_count
  store i64 %new_bytes, ptr @idle_bytes
  br label %done
done:
  ret void
}

define internal ptr @take_zeroed(ptr %numpy, i64 %count, i64 %each) nounwind {
  %size = mul i64 %count, %each
  %block = call ptr @take(ptr %numpy, i64 %size)
  %failed = icmp eq ptr %block, null
  %length = select i1 %failed, i64 0, i64 %size
  call void @llvm.memset.p0.i64(ptr %block, i8 0, i64 %length, i1 false)
  ret ptr %block
}

define internal ptr @resize(ptr %numpy, ptr %old, i64 %size) nounwind {
entry:
  %block = call ptr @take(ptr %numpy, i64 %size)
  %failed = icmp eq ptr %block, null
  %is_first = icmp eq ptr %old, null
  %is_over = or i1 %failed, %is_first
  br i1 %is_over, label %done, label %move
move:
  %room = call i64 @room_of(ptr %old)
  %length = call i64 @llvm.umin.i64(i64 %room, i64 %size)
  call void @llvm.memcpy.p0.p0.i64(ptr %block, ptr %old, i64 %length, i1 false)
  call void @give_back(ptr %numpy, ptr %old, i64 %room)
  br label %done
done:
  ret ptr %block
}

define internal i64 @room_of(ptr %block) nounwind {
  %field = getelementptr %Header, ptr %block, i64 -1, i32 1
  %room = load i64, ptr %field
  ret i64 %room
}

define internal void @release(ptr %numpy, ptr %block) nounwind {
  %handler = load %Handler, ptr %numpy
  %context = extractvalue %Handler %handler, 2, 0
  %free = extractvalue %Handler %handler, 2, 4
  %header = getelementptr %Header, ptr %block, i64 -1
  %raw = load ptr, ptr %header
  %room = call i64 @room_of(ptr %block)
  %whole = add i64 %room, $margin
  call void %free(ptr %context, ptr %raw, i64 %whole)
  ret void
}
