"""Ways to damage a model: as bytes, as protobuf fields, and as an operator's arguments."""

import contextlib
import math

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx_frontend import registry, types

INTEGERS = [*range(-3, 10), 17, 64, 255, 1000, 65536, 10**6, 2**31 - 1, 2**31, -(2**31), 2**40, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 0.5, 1.0, -1.0, 3.0, 1e-30, 1e6, 1e30, math.inf, -math.inf, math.nan]
WORDS = ["", "?", "-1", "..", "../data", "a\0b", "\n*/", "é", "9" * 30, "x" * 5000, "ai.onnx", "com.microsoft"]


def mutated(original, other, random):
    """The bytes of a model after one to three mutations. `other` is a model to borrow parts from."""
    proto = onnx.ModelProto()
    proto.CopyFrom(original)
    count = random.choice([1, 1, 2, 3])
    if random.random() < 0.3:
        data = bytearray(proto.SerializeToString())
        for _ in range(count):
            _change_bytes(data, other.SerializeToString(), random)
        return bytes(data)
    for _ in range(count):
        # A mutation may have nothing to work on, or choose a value that protobuf refuses.
        with contextlib.suppress(LookupError, ValueError, TypeError, NotImplementedError):
            random.choice([_change_field, _change_field, _change_attribute, _change_weights, _change_node])(
                proto, other, random
            )
    return proto.SerializeToString()


def _change_bytes(data, other, random):
    at, length = random.randrange(len(data) or 1), random.choice([1, 2, 4, 16])
    match random.randrange(10):
        case 0:
            del data[at:]
        case 1:
            del data[at : at + length]
        case 2:
            data[at:at] = random.randbytes(length)
        case 3:
            data[at : at + length] = other[random.randrange(len(other)) :][:length]
        case 4:
            data += other  # protobuf merges the two
        case 5 | 6:
            data[at : at + 1] = bytes([random.choice([0, 1, 2, 127, 128, 255])])
        case _:
            data[at : at + 1] = bytes(byte ^ 1 << random.randrange(8) for byte in data[at : at + 1])


def _messages(message):
    yield message
    for field, content in message.ListFields():
        if field.message_type:
            for inner in content if field.is_repeated else [content]:
                yield from _messages(inner)


def _all(kind, proto):
    return [message for message in _messages(proto) if isinstance(message, kind)]


def _change_field(proto, other, random):
    """Clear, set, repeat or replace any field of any message."""
    message = random.choice(list(_messages(proto)))
    present = [field for field, _ in message.ListFields()]
    field = random.choice(present if random.random() < 0.8 else list(message.DESCRIPTOR.fields))
    content = getattr(message, field.name)
    if random.random() < 0.15:
        message.ClearField(field.name)
    elif field.is_repeated and content and random.random() < 0.3:
        del content[random.randrange(len(content))]
    elif field.message_type:
        donors = [x for model in (proto, other) for x in _messages(model) if x.DESCRIPTOR is field.message_type]
        borrowed = random.choice(donors).SerializeToString()
        (content.add() if field.is_repeated else content).ParseFromString(borrowed)
    elif not field.is_repeated:
        setattr(message, field.name, _scalar(field, proto, random))
    elif content and random.random() < 0.7:
        content[random.randrange(len(content))] = _scalar(field, proto, random)
    else:
        content.extend([_scalar(field, proto, random)] * random.choice([1, 1, 2, 70]))


def _scalar(field, proto, random):
    if field.enum_type:
        return random.choice(field.enum_type.values).number
    if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
        return random.choice(FLOATS)
    if field.type == field.TYPE_BYTES:
        return random.choice([random.choice(WORDS).encode(), random.randbytes(random.randrange(17))])
    if field.type == field.TYPE_STRING:
        names = [name for node in _all(onnx.NodeProto, proto) for name in (*node.input, *node.output, node.op_type)]
        return random.choice(names if random.random() < 0.6 else WORDS)
    return random.choice(INTEGERS if random.random() < 0.7 else range(30))


def _change_attribute(proto, other, random):
    """Give a node an odd value of an attribute that its operator has."""
    node = random.choice(_all(onnx.NodeProto, proto))
    kinds = {attribute.name: attribute.type for attribute in node.attribute}
    if onnx.defs.has(node.op_type):
        kinds |= {name: int(x.type) for name, x in onnx.defs.get_schema(node.op_type).attributes.items()}
    name = random.choice(sorted(kinds))
    kind, count = kinds[name], random.randrange(7)
    content = {
        onnx.AttributeProto.INT: random.choice(INTEGERS),
        onnx.AttributeProto.INTS: random.choices(INTEGERS, k=count),
        onnx.AttributeProto.FLOAT: random.choice(FLOATS),
        onnx.AttributeProto.FLOATS: random.choices(FLOATS, k=count),
        onnx.AttributeProto.STRING: random.choice(WORDS),
        onnx.AttributeProto.STRINGS: random.choices(WORDS, k=count),
    }[kind]
    attribute = next((x for x in node.attribute if x.name == name), None) or node.attribute.add()
    if attribute.ints and random.random() < 0.7:
        attribute.ints[random.randrange(len(attribute.ints))] = random.choice(INTEGERS)
    else:
        attribute.CopyFrom(helper.make_attribute(name, content, attr_type=kind))


def _change_weights(proto, other, random):
    """Make a constant, or an input, a well-formed constant with other values, another shape or another type."""
    main = proto.graph
    if main.input and random.random() < 0.4:
        info = main.input.pop(random.randrange(len(main.input)))
        kind = info.type.tensor_type
        shape = [min(abs(dim.dim_value) or 2, 4) for dim in kind.shape.dim][:5]
        zeros = np.zeros(shape, helper.tensor_dtype_to_np_dtype(kind.elem_type))
        main.initializer.append(numpy_helper.from_array(zeros, info.name))
    tensor = random.choice(_all(onnx.TensorProto, proto))
    array = np.array(numpy_helper.to_array(tensor))
    with np.errstate(all="ignore"):
        match random.randrange(5):
            case 0:
                array = np.resize(array, random.choices([0, 1, 1, 2, 3], k=random.randrange(5))).astype(array.dtype)
            case 1:
                array = array.astype(random.choice(types.ALL).numpy)
            case _:
                odd = np.array(random.choice(FLOATS if array.dtype.kind == "f" else INTEGERS)).astype(array.dtype)
                array.flat[random.choice([slice(None), random.randrange(array.size)])] = odd
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _change_node(proto, other, random):
    """Change what a node is, what it reads, or the opset that gives its meaning."""
    node = random.choice(_all(onnx.NodeProto, proto))
    match random.randrange(4):
        case 0:
            node.domain, node.op_type = random.choice(sorted(registry.handlers()))
            del node.attribute[:]
            proto.opset_import.add(domain="com.microsoft", version=1)
        case 1:
            proto.opset_import[0].version = random.randint(1, onnx.defs.onnx_opset_version())
        case 2:
            node.input[:] = random.sample(list(node.input), len(node.input))
        case 3:
            node.input[random.randrange(len(node.input))] = random.choice(["", *node.input])
