package released_test

import (
	"fmt"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/tarn-db/tarn/internal/testing/released"
	_ "github.com/tarn-db/tarn/proto/tarn/v1"
)

type indexed[T any] interface {
	Len() int
	Get(i int) T
}

func describeAll[T any](list indexed[T], describe func(T) []string) (lines []string) {
	for i := range list.Len() {
		lines = append(lines, describe(list.Get(i))...)
	}
	return lines
}

func TestTheProtoFilesKeepTheirPromises(t *testing.T) {
	var lines []string
	protoregistry.GlobalFiles.RangeFilesByPackage("tarn.v1", func(file protoreflect.FileDescriptor) bool {
		lines = append(lines, describeAll(file.Messages(), describeMessage)...)
		lines = append(lines, describeAll(file.Enums(), describeEnum)...)
		lines = append(lines, describeAll(file.Services(), describeService)...)
		return true
	})
	// The manual points users to these files, and so shows all that is in them.
	released.Check(t, "proto.txt", lines, released.Everything)
}

func describeService(service protoreflect.ServiceDescriptor) []string {
	stream := map[bool]string{true: "stream "}
	return describeAll(service.Methods(), func(m protoreflect.MethodDescriptor) []string {
		return []string{fmt.Sprintf("%s(%s%s) %s%s", m.FullName(), stream[m.IsStreamingClient()], m.Input().Name(), stream[m.IsStreamingServer()], m.Output().Name())}
	})
}

func describeEnum(enum protoreflect.EnumDescriptor) []string {
	return describeAll(enum.Values(), func(value protoreflect.EnumValueDescriptor) []string {
		return []string{fmt.Sprintf("%s.%s = %d", enum.FullName(), value.Name(), value.Number())}
	})
}

func describeMessage(message protoreflect.MessageDescriptor) []string {
	lines := []string{fmt.Sprintf("%s in %s", message.FullName(), message.ParentFile().Path())}
	lines = append(lines, describeAll(message.Messages(), describeMessage)...)
	lines = append(lines, describeAll(message.Enums(), describeEnum)...)
	return append(lines, describeAll(message.Fields(), func(field protoreflect.FieldDescriptor) []string {
		kind := field.Kind().String()
		if field.Message() != nil {
			kind = string(field.Message().FullName())
		} else if field.Enum() != nil {
			kind = string(field.Enum().FullName())
		}
		if field.Cardinality() == protoreflect.Repeated {
			kind = "repeated " + kind
		} else if choice := field.ContainingOneof(); choice != nil {
			kind += " in oneof " + string(choice.Name())
		}
		return []string{fmt.Sprintf("%s = %d %s", field.FullName(), field.Number(), kind)}
	})...)
}
