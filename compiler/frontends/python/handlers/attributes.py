"""Attributes and classes. A read is left where it is, unless it would run somebody's code."""

import abc
import collections
import inspect
import keyword
import types
from typing import Any

import numpy as np

from fusetune.compiler.frontends.numpy.calls import Member
from fusetune.compiler.frontends.numpy.tables import RULES
from fusetune.compiler.frontends.python.handlers.table import Context, compute, handles
from fusetune.compiler.frontends.python.recording.looking import is_immutable
from fusetune.compiler.frontends.python.recording.values import (
    PASS,
    Closure,
    Method,
    Variable,
    Virtual,
    current,
    is_constant,
    leaves,
)

# Classes from these look attributes up in the usual way, and their descriptors only read.
_ORDINARY = {"builtins", "types", "collections", "functools", "numpy"}
_READING = (
    types.FunctionType, staticmethod, types.MemberDescriptorType, types.MethodDescriptorType,
    types.WrapperDescriptorType, types.ClassMethodDescriptorType, type(np.sum),
    type(collections.namedtuple("Pair", "first").first),  # type: ignore[attr-defined]
)  # fmt: skip
_CONTAINERS = list, dict, tuple


@handles(getattr)
def attribute(world: Context, owner: Any, name: Any, *default: Any) -> Any:
    if type(name := world.pin(name)) is not str or len(default) > 1:
        return PASS
    if default:
        if (exists := has_attribute(world, owner, name)) is PASS:
            return PASS
        if not exists:
            return default[0]
    kind, owner = world.kind(owner), current(owner)
    if kind is None or isinstance(owner, Closure):
        return PASS
    if name == "__class__" and (_is_built_in(world, owner) or is_immutable(kind)):
        return kind
    if world.is_array(owner):
        return _of_array(world, owner, kind, name)
    if _is_built_in(world, owner) or is_immutable(kind) or kind is slice:
        if isinstance(getattr(kind, name, None), types.MethodDescriptorType):
            return getattr(owner, name) if kind is np.ufunc else Method(owner, name)
        if type(owner) is slice and name in ("start", "stop", "step"):
            return getattr(owner, name)
        return compute(world, getattr, (owner, name))
    if isinstance(owner, Virtual):
        return PASS
    plan = world.decide(lambda: _plan(world.real(owner), name))
    if isinstance(plan, property):
        world.guard("getattr({}, {}) is {}", kind, name, plan)
        return world.call(plan.fget, owner)
    if plan in ("read", "plain read", "instance"):
        is_word = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
        usual = f"{{0}}.{name}" if is_word else "getattr({0}, {1})"
        others = {"plain read": "object.__getattribute__({0}, {1})", "instance": "vars({0})[{1}]"}
        return world.read(others.get(plan, usual), owner, name)
    return world.decline(f"reading .{name} of a {kind.__name__} runs code of its own")


@handles(hasattr)
def has_attribute(world: Context, owner: Any, name: Any) -> Any:
    name, kind, owner = world.pin(name), world.kind(owner), current(owner)
    if type(name) is not str or kind is None or isinstance(owner, Closure):
        return PASS
    if _is_built_in(world, owner) or (is_immutable(kind) and not is_constant(owner)):
        return hasattr(kind, name) if name != "mT" else PASS
    if isinstance(owner, Virtual):
        return PASS
    if world.decide(lambda: _plan(world.real(owner), name)) in ("read", "missing"):
        return world.observe("hasattr({}, {})", owner, name)
    return PASS


@handles(type)
def type_of(world: Context, value: Any) -> Any:
    return world.kind(value) or PASS


@handles(callable)
def is_callable(world: Context, value: Any) -> Any:
    kind = world.kind(value)
    return any("__call__" in vars(each) for each in kind.__mro__) if kind else PASS


@handles(isinstance)
def is_instance(world: Context, value: Any, classes: Any) -> Any:
    kind, classes = world.kind(value), world.pin(classes)
    if kind is None or classes is PASS or any("__class__" in vars(n) for n in kind.__mro__[:-1]):
        return PASS
    asked = [n for each in leaves(classes) for n in getattr(each, "__args__", [each])]
    checks = {inspect.getattr_static(type(each), "__instancecheck__", None) for each in asked}
    if not all(isinstance(each, type) for each in asked) or checks - {
        vars(type)["__instancecheck__"],
        abc.ABCMeta.__instancecheck__,
    }:
        return PASS
    if any(isinstance(each, abc.ABCMeta) for each in asked):  # which may be registered later
        return world.observe("issubclass({}, {})", kind, classes)
    return (
        compute(world, issubclass, (kind, classes))
        if type(kind) is type
        else issubclass(kind, classes)
    )


@handles(super)
def parent(world: Context, kind: Any, instance: Any) -> Any:
    is_real = type(instance := current(instance)) is Variable and not world.is_pending(instance)
    if not is_real or not world.kind(instance):
        return PASS
    return world.step("super({}, {})", world.look(kind), instance)


def _is_built_in(world: Context, value: Any) -> bool:
    return world.kind(value) in _CONTAINERS or world.is_array(value)


def _of_array(world: Context, array: Any, kind: type, name: str) -> Any:
    member = getattr(np.ndarray, name, None)
    if name == "flags" and not world.is_pending(array):
        return world.step("{}.flags", array)
    is_traced = name == "dtype" or (member in RULES and name not in ("flags", "flat"))
    if not (is_traced and hasattr(kind, name)):
        return world.decline(f"no kernel has .{name} of an array")
    if callable(member):
        return Method(array, name)
    if is_constant(array):
        return compute(world, getattr, (array, name))
    return world.apply(Member(name), [array], {})


def _plan(owner: Any, name: str) -> str | property:
    """How an attribute is found: "read", "missing", "runs code" and the like, or by a property."""
    kind = type(owner)
    lookup = inspect.getattr_static(kind, "__getattribute__")
    if getattr(getattr(lookup, "__objclass__", None), "__module__", None) not in _ORDINARY:
        return "runs code"
    if kind is super:
        later = owner.__self_class__.__mro__
        later = later[later.index(owner.__thisclass__) + 1 :]
        found = next((vars(each)[name] for each in later if name in vars(each)), PASS)
        return "read" if isinstance(found, types.FunctionType) else "runs code"
    has_fallback = any("__getattr__" in vars(each) for each in kind.__mro__)
    found = inspect.getattr_static(owner, name, PASS)
    if found is PASS:
        asks = has_fallback or issubclass(kind, types.MethodType)
        asks |= issubclass(kind, types.ModuleType) and "__getattr__" in vars(owner)
        return "runs code" if asks else "missing"
    in_class = next((vars(each)[name] for each in kind.__mro__ if name in vars(each)), None)
    if found is not in_class and not issubclass(kind, type):
        if not _only_reads(in_class):
            return "instance"  # such as what a cached property has left
    elif not _only_reads(found):
        is_plain = type(found) is property and found is in_class and not issubclass(kind, type)
        return found if is_plain and found.fget and not has_fallback else "runs code"
    if has_fallback:
        return "runs code" if issubclass(kind, type | types.ModuleType) else "plain read"
    return "read"


def _only_reads(member: Any) -> bool:
    if isinstance(member, types.GetSetDescriptorType):
        package = member.__objclass__.__module__.partition(".")[0]
        return package in _ORDINARY or member.__name__ == "__dict__"
    if type(member) is classmethod:
        return type(member.__func__) is types.FunctionType
    return type(member) in _READING or not hasattr(type(member), "__get__")
