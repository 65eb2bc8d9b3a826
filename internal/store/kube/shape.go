package kube

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
)

// shape is the wire layout of a Go type. Walking it checks a value without allocating, and finds the fields of a newer
// Kubernetes, which the generated decoders drop without a word.
type shape struct {
	// delimited is set when the value must be length-delimited.
	delimited bool
	// fields is indexed by number. It is nil for anything but a message whose layout is known.
	fields []*shape
}

var shapes = struct {
	sync.Mutex
	of map[reflect.Type]*shape
}{of: map[reflect.Type]*shape{}}

// shapeOf gives a shape with no fields for nil.
func shapeOf(t reflect.Type) *shape {
	if t == nil {
		return &shape{}
	}
	shapes.Lock()
	defer shapes.Unlock()
	return buildShape(t)
}

func buildShape(t reflect.Type) *shape {
	if s := shapes.of[t]; s != nil {
		return s
	}
	switch kind := t.Kind(); {
	case kind == reflect.String, kind == reflect.Slice && (t.Elem().Kind() == reflect.Uint8 || t.Name() != ""):
		return &shape{delimited: true}
	case kind == reflect.Pointer, kind == reflect.Slice:
		return buildShape(t.Elem())
	case kind == reflect.Map:
		return &shape{true, []*shape{1: buildShape(t.Key()), 2: buildShape(t.Elem())}}
	case kind != reflect.Struct:
		return &shape{}
	}
	s := &shape{delimited: true}
	shapes.of[t] = s
	// Types with their own JSON form, such as Time and Quantity, have their own wire form too.
	if _, custom := reflect.PointerTo(t).MethodByName("UnmarshalJSON"); custom {
		return s
	}
	s.fields = []*shape{}
	for field := range t.Fields() {
		if tag := strings.Split(field.Tag.Get("protobuf"), ","); len(tag) > 1 {
			if number, err := strconv.Atoi(tag[1]); err == nil {
				s.fields = append(s.fields, make([]*shape, max(0, number+1-len(s.fields)))...)
				s.fields[number] = buildShape(field.Type)
			}
		}
	}
	return s
}

func (s *shape) startsWithMeta() bool {
	return len(s.fields) > 1 && s.fields[1] == shapeOf(reflect.TypeFor[metav1.ObjectMeta]())
}

// walk counts the fields that hold something and that the shape lacks. ok is false if the framing is broken.
func (s *shape) walk(data []byte) (unknown int, ok bool) {
	m := protoscan.Read(data)
	for m.Next() {
		var field *shape
		if m.Field < len(s.fields) {
			field = s.fields[m.Field]
		}
		switch {
		case field == nil:
			if probe := m; m.IsBytes() && len(probe.Bytes()) > 0 || !m.IsBytes() && probe.Uint() != 0 {
				unknown++
			}
		case field.delimited && !m.IsBytes():
			return 0, false
		case field.fields != nil:
			inner, ok := field.walk(m.Bytes())
			if !ok {
				return 0, false
			}
			unknown += inner
		}
	}
	return unknown, m.OK()
}

// Check holds a protobuf object's framing against its type. Open has checked all there is to check of the others.
func (o *Object) Check() error {
	_, err := o.check()
	return err
}

func (o *Object) check() (unknown int, err error) {
	if o.Format != Protobuf {
		return 0, nil
	}
	unknown, ok := shapeOf(goType(o.APIVersion, o.Kind)).walk(o.body)
	if !ok {
		return 0, &decodeError{Problem{Kind: BadProtobuf, Type: Identity{APIVersion: o.APIVersion, Kind: o.Kind}}}
	}
	return unknown, nil
}

// Partial says what Fields leaves out of the object, or is empty.
func (o *Object) Partial() string {
	if o.MetadataOnly() {
		return o.APIVersion + " " + o.Kind + " is not a type that this tool knows, so only its metadata can be read"
	}
	if unknown, _ := o.check(); unknown > 0 {
		return fmt.Sprintf("it has fields that this tool's Kubernetes types lack (%d), which are left out", unknown)
	}
	return ""
}

// MetadataOnly reports whether the object is protobuf of a type that is not compiled in.
func (o *Object) MetadataOnly() bool {
	return o.Format == Protobuf && goType(o.APIVersion, o.Kind) == nil
}
