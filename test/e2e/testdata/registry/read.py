"""Reads record values with Confluent's own deserializers, as a consumer would.

Usage: read.py REGISTRY_URL. Each line of stdin is a value in base64, and each line of stdout is its reading as JSON.
"""

import base64
import datetime
import decimal
import importlib
import json
import pathlib
import sys
import tempfile
import uuid

import grpc_tools
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from grpc_tools import protoc


def order_class() -> type[Message]:
    """Compiles the .proto files of this folder, as a consumer's build would."""
    here, well_known = pathlib.Path(__file__).parent, pathlib.Path(grpc_tools.__file__).parent / "_proto"
    with tempfile.TemporaryDirectory() as out:
        if protoc.main(["protoc", f"-I{here}", f"-I{well_known}", f"--python_out={out}", "money.proto", "order.proto"]):
            sys.exit("protoc has failed")
        sys.path.insert(0, out)
        return importlib.import_module("order_pb2").Order


def as_json(value: object) -> object:
    """Spells out what JSON has no type for."""
    if isinstance(value, Message):
        return MessageToDict(value, preserving_proto_field_name=True)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, decimal.Decimal):
        return format(value, "f")
    if isinstance(value, (datetime.datetime, datetime.time)):
        return value.isoformat(timespec="microseconds")
    if isinstance(value, (datetime.date, uuid.UUID)):
        return str(value)
    raise TypeError(type(value))


def main() -> None:
    registry = SchemaRegistryClient({"url": sys.argv[1]})
    conf = {"subject.name.strategy.type": "TOPIC"}
    deserializers = {
        "AVRO": AvroDeserializer(registry, conf=conf),
        "JSON": JSONDeserializer(None, schema_registry_client=registry, conf=conf),
        "PROTOBUF": ProtobufDeserializer(order_class(), conf),
    }
    context = SerializationContext("events", MessageField.VALUE)
    for line in sys.stdin:
        value = base64.b64decode(line)
        schema = registry.get_schema(int.from_bytes(value[1:5], "big"))
        print(json.dumps(deserializers[schema.schema_type or "AVRO"](value, context), default=as_json))


main()
