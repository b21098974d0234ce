; The two steps of a warm call that are slow in Python, as built-in functions, and the two ways in
; which a native loop comes back to Python.

%Object = type [$object_bytes x i8]
%Tuple = type { [$tuple_bytes x i8], [0 x ptr] }
%Array = type { %Object, ptr, i32, ptr, ptr, ptr, ptr }   ; data, rank, shape, strides, base, dtype
%DType = type { %Object, ptr, i64 }                       ; class; kind, byte order and number
%Method = type { ptr, ptr, i32, ptr }                     ; PyMethodDef; 1 takes a tuple, 8 an object

@name = private constant [9 x i8] c"fusetune\00"
@fingerprint = global %Method { ptr @name, ptr @describe, i32 8, ptr null }
@holding_gil = global %Method { ptr @name, ptr @enter, i32 1, ptr null }
@releasing_gil = global %Method { ptr @name, ptr @enter_for_long, i32 1, ptr null }

; %classes holds ndarray, float and int. Gives empty bytes if an argument is none of them.
define internal ptr @describe(ptr %classes, ptr %arguments) nounwind {
entry:
  %words = alloca [1024 x i64]
  %array_class = call ptr @item(ptr %classes, i64 0)
  %float_class = call ptr @item(ptr %classes, i64 1)
  %int_class = call ptr @item(ptr %classes, i64 2)
  %count = call i64 @PyTuple_Size(ptr %arguments)
  br label %next
next:
  %position = phi i64 [0, %entry], [%following, %number], [%following, %axes]
  %used = phi i64 [0, %entry], [%after_class, %number], [%filled, %axes]
  %more = icmp slt i64 %position, %count
  br i1 %more, label %check_room, label %done
check_room:
  %has_room = icmp slt i64 %used, 890   ; an array has up to 64 axes
  br i1 %has_room, label %classify, label %done
classify:
  %following = add i64 %position, 1
  %argument = call ptr @item(ptr %arguments, i64 %position)
  %header_end = getelementptr %Object, ptr %argument, i64 1
  %class_field = getelementptr ptr, ptr %header_end, i64 -1
  %class = load ptr, ptr %class_field
  %record = getelementptr i64, ptr %words, i64 %used
  store ptr %class, ptr %record
  %after_class = add i64 %used, 1
  %is_array = icmp eq ptr %class, %array_class
  br i1 %is_array, label %array, label %number
number:
  %is_float = icmp eq ptr %class, %float_class
  %is_int = icmp eq ptr %class, %int_class
  %is_number = or i1 %is_float, %is_int
  br i1 %is_number, label %next, label %done
array:
  %fields = load %Array, ptr %argument
  %narrow_rank = extractvalue %Array %fields, 2
  %rank = zext i32 %narrow_rank to i64
  %shape = extractvalue %Array %fields, 3
  %strides = extractvalue %Array %fields, 4
  %dtype = extractvalue %Array %fields, 6
  %code_field = getelementptr %DType, ptr %dtype, i32 0, i32 2
  %code = load i64, ptr %code_field
  %code_word = getelementptr i64, ptr %record, i64 1
  store i64 %code, ptr %code_word
  %rank_word = getelementptr i64, ptr %record, i64 2
  store i64 %rank, ptr %rank_word
  %after_rank = add i64 %used, 3
  br label %axes
axes:
  %axis = phi i64 [0, %array], [%next_axis, %copy]
  %filled = phi i64 [%after_rank, %array], [%next_filled, %copy]
  %has_axis = icmp slt i64 %axis, %rank
  br i1 %has_axis, label %copy, label %next
copy:
  %size_field = getelementptr i64, ptr %shape, i64 %axis
  %size = load i64, ptr %size_field
  %size_word = getelementptr i64, ptr %words, i64 %filled
  store i64 %size, ptr %size_word
  %stride_field = getelementptr i64, ptr %strides, i64 %axis
  %stride = load i64, ptr %stride_field
  %stride_word = getelementptr i64, ptr %size_word, i64 1
  store i64 %stride, ptr %stride_word
  %next_axis = add i64 %axis, 1
  %next_filled = add i64 %filled, 2
  br label %axes
done:
  %length = phi i64 [%used, %next], [0, %check_room], [0, %number]
  %bytes = shl i64 %length, 3
  %result = call ptr @PyBytes_FromStringAndSize(ptr %words, i64 %bytes)
  ret ptr %result
}

define internal ptr @enter(ptr %address, ptr %arrays) nounwind {
  %kernel = call ptr @PyLong_AsVoidPtr(ptr %address)
  %status = call i32 @call_on_data(ptr %kernel, ptr %arrays)
  %result = call ptr @outcome(i32 %status)
  ret ptr %result
}

define internal ptr @enter_for_long(ptr %address, ptr %arrays) nounwind {
  %kernel = call ptr @PyLong_AsVoidPtr(ptr %address)
  %thread = call ptr @PyEval_SaveThread()
  %status = call i32 @call_on_data(ptr %kernel, ptr %arrays)
  call void @PyEval_RestoreThread(ptr %thread)
  %result = call ptr @outcome(i32 %status)
  ret ptr %result
}

; The tuple is never empty, and keeps its arrays alive.
define internal i32 @call_on_data(ptr %kernel, ptr %arrays) nounwind {
entry:
  %size_field = getelementptr %Object, ptr %arrays, i64 1
  %count = load i64, ptr %size_field
  %table = alloca ptr, i64 %count
  br label %next
next:
  %position = phi i64 [0, %entry], [%following, %next]
  %place = getelementptr %Tuple, ptr %arrays, i32 0, i32 1, i64 %position
  %array = load ptr, ptr %place
  %data_field = getelementptr %Array, ptr %array, i32 0, i32 1
  %data = load ptr, ptr %data_field
  %word = getelementptr ptr, ptr %table, i64 %position
  store ptr %data, ptr %word
  %following = add i64 %position, 1
  %more = icmp slt i64 %following, %count
  br i1 %more, label %next, label %done
done:
  %status = call i32 %kernel(ptr %table)
  ret i32 %status
}

define internal ptr @outcome(i32 %status) nounwind {
  %has_raised = icmp eq i32 %status, $raised
  br i1 %has_raised, label %error, label %number
error:
  ret ptr null
number:
  %wide = zext i32 %status to i64
  %result = call ptr @PyLong_FromSsize_t(i64 %wide)
  ret ptr %result
}

; Runs the handlers of signals, but at most once in a while: the GIL may take milliseconds to get.
define i32 @signals(ptr %looked) nounwind {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 4, ptr %time)   ; CLOCK_MONOTONIC_RAW
  %seconds = load i64, ptr %time
  %place = getelementptr i64, ptr %time, i64 1
  %fraction = load i64, ptr %place
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  %last = load i64, ptr %looked
  %waited = sub i64 %now, %last
  %is_due = icmp sgt i64 %waited, $patience_nanoseconds
  br i1 %is_due, label %note, label %later
note:
  store i64 %now, ptr %looked
  %is_first = icmp eq i64 %last, 0
  br i1 %is_first, label %later, label %look
look:
  %state = call i32 @PyGILState_Ensure()
  %error = call i32 @PyErr_CheckSignals()
  call void @PyGILState_Release(i32 %state)
  %has_raised = icmp ne i32 %error, 0
  %status = select i1 %has_raised, i32 $raised, i32 0
  ret i32 %status
later:
  ret i32 0
}

; Calls what a mapping has for the bytes of a table. If that raises, the exception stays set.
define i32 @python(i64 %object, ptr %table, i64 %bytes) nounwind {
entry:
  %state = call i32 @PyGILState_Ensure()
  %mapping = inttoptr i64 %object to ptr
  %key = call ptr @PyBytes_FromStringAndSize(ptr %table, i64 %bytes)
  %callable = call ptr @PyObject_GetItem(ptr %mapping, ptr %key)
  %is_missing = icmp eq ptr %callable, null
  br i1 %is_missing, label %done, label %found
found:
  %given = call ptr @PyObject_CallNoArgs(ptr %callable)
  br label %done
done:
  %result = phi ptr [null, %entry], [%given, %found]
  call void @Py_DecRef(ptr %key)
  call void @Py_DecRef(ptr %callable)
  call void @Py_DecRef(ptr %result)
  call void @PyGILState_Release(i32 %state)
  %has_raised = icmp eq ptr %result, null
  %status = select i1 %has_raised, i32 $raised, i32 0
  ret i32 %status
}

define internal ptr @item(ptr %tuple, i64 %position) nounwind {
  %place = getelementptr %Tuple, ptr %tuple, i32 0, i32 1, i64 %position
  %item = load ptr, ptr %place
  ret ptr %item
}

declare i64 @PyTuple_Size(ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyLong_FromSsize_t(i64)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare ptr @PyObject_GetItem(ptr, ptr)
declare ptr @PyObject_CallNoArgs(ptr)
declare void @Py_DecRef(ptr)
declare i32 @clock_gettime(i32, ptr)
