package schemafmt

import (
	"context"
	"encoding/base64"
	"errors"
	"strings"

	"github.com/bufbuild/protocompile"
	"github.com/bufbuild/protocompile/linker"
	"github.com/bufbuild/protocompile/walk"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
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
	texts := protobufFiles{ownName: source.Schema.Schema}
	for _, imported := range source.Imports {
		texts[imported.Name] = imported.Text
	}
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(texts), MaxParallelism: 1}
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

// protobufFiles has the registered texts by file name. The compiler reads nothing else but the well-known types.
type protobufFiles map[string]string

// FindFileByPath also takes a descriptor in base64. Several of Confluent's serializers register that form, and Apicurio
// returns it as it is.
func (files protobufFiles) FindFileByPath(name string) (protocompile.SearchResult, error) {
	text, found := files[name]
	if !found {
		return protocompile.SearchResult{}, errors.New("it is not among the schema's registered references")
	}
	descriptor := new(descriptorpb.FileDescriptorProto)
	if wire, err := base64.StdEncoding.DecodeString(text); err == nil && proto.Unmarshal(wire, descriptor) == nil {
		descriptor.Name = &name
		return protocompile.SearchResult{Proto: descriptor}, walk.DescriptorProtos(descriptor, addJSONName)
	}
	return protocompile.SearchResult{Source: strings.NewReader(text)}, nil
}

// addJSONName gives a field its lowerCamelCase name, which generated code leaves out of its descriptors.
func addJSONName(_ protoreflect.FullName, element proto.Message) error {
	if field, isField := element.(*descriptorpb.FieldDescriptorProto); isField && field.JsonName == nil {
		words := strings.Split(field.GetName(), "_")
		for i, word := range words {
			if i > 0 && word != "" {
				words[i] = strings.ToUpper(word[:1]) + word[1:]
			}
		}
		field.JsonName = new(strings.Join(words, ""))
	}
	return nil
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
	check := protobufCheck{types: c.types}
	if m := check.message(c.message, parseInPlace(payload)); m != nil {
		return nil, m
	}
	payload = check.unwrap(payload)
	message := dynamicpb.NewMessage(c.message)
	err := protojson.UnmarshalOptions{Resolver: c.types}.Unmarshal(payload, message)
	if err == nil {
		if to, err = (proto.MarshalOptions{}).MarshalAppend(to, message); err == nil {
			return to, nil
		}
	}
	// The library's error quotes the value and gives no path, so a slower walk looks for the field.
	check.tryFields = true
	if m := check.message(c.message, parseInPlace(payload)); m != nil {
		return nil, m
	}
	return nil, mismatch("is not a %s by Protobuf's JSON mapping", c.message.FullName())
}
