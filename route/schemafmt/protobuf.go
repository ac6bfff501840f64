package schemafmt

import (
	"context"
	"errors"
	"strings"

	"github.com/bufbuild/protocompile"
	"github.com/bufbuild/protocompile/linker"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

// protobufCodec reads a payload by Protobuf's own JSON mapping, after the checks of protobufcheck.go.
type protobufCodec struct {
	message protoreflect.MessageDescriptor
	types   linker.Resolver
}

// compileProtobuf also returns the message's place in its file, which is part of the wire format.
func compileProtobuf(source Source) (_ codec, messageIndexes []int, err error) {
	const ownName = "(subject)"
	texts := map[string]string{ownName: source.Schema.Schema}
	for _, imported := range source.Imports {
		texts[imported.Name] = imported.Text
	}
	compiler := protocompile.Compiler{
		Resolver:       protocompile.WithStandardImports(&protocompile.SourceResolver{Accessor: protocompile.SourceAccessorFromMap(texts)}),
		MaxParallelism: 1,
	}
	files, err := compiler.Compile(context.Background(), ownName)
	if err != nil {
		return nil, nil, err
	}
	if files[0].Messages().Len() == 0 {
		return nil, nil, errors.New("it defines no message")
	}
	message := messageNamed(files[0].Messages(), source.Subject)
	if message == nil {
		message = files[0].Messages().Get(0)
	}
	for within := protoreflect.Descriptor(message); within.Parent() != nil; within = within.Parent() {
		messageIndexes = append([]int{within.Index()}, messageIndexes...)
	}
	return protobufCodec{message, linker.ResolverFromFile(files[0])}, messageIndexes, nil
}

// messageNamed finds the message that a subject is named after, as Order, shop.Order and orders-shop.Order are, or returns nil.
func messageNamed(messages protoreflect.MessageDescriptors, subject string) protoreflect.MessageDescriptor {
	name := subject[strings.LastIndexAny(subject, "-:")+1:]
	for i := range messages.Len() {
		if message := messages.Get(i); string(message.FullName()) == name || string(message.Name()) == name {
			return message
		}
	}
	for i := range messages.Len() {
		if nested := messageNamed(messages.Get(i).Messages(), subject); nested != nil && !nested.IsMapEntry() {
			return nested
		}
	}
	return nil
}

func (c protobufCodec) appendEncoded(to, payload []byte) ([]byte, *Mismatch) {
	value := parseInPlace(payload)
	if m := (protobufCheck{types: c.types}).message(c.message, value); m != nil {
		return nil, m
	}
	message := dynamicpb.NewMessage(c.message)
	err := protojson.UnmarshalOptions{Resolver: c.types}.Unmarshal(payload, message)
	if err == nil {
		if to, err = (proto.MarshalOptions{}).MarshalAppend(to, message); err == nil {
			return to, nil
		}
	}
	// The library's error quotes the value and gives no path, so a slower walk looks for the field.
	if m := (protobufCheck{types: c.types, tryFields: true}).message(c.message, value); m != nil {
		return nil, m
	}
	return nil, mismatch("is not a %s by Protobuf's JSON mapping", c.message.FullName())
}
