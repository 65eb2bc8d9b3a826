package kube

import (
	"encoding/binary"
	"sync"
)

// frame is a shape laid out for speed: what to do at each tag. It passes only what the API server plainly writes, which is
// varints and length-delimited fields with small numbers. The decoder judges the rest.
type frame struct {
	steps  [framedFields << 3]frameStep
	nested [framedFields]*frame
}

// framedFields is above every field number of Kubernetes' types.
const framedFields = 64

type frameStep uint8

const (
	giveUp frameStep = iota
	skipNumber
	skipBytes
	descend
)

// The wire types.
const (
	varintType = 0
	bytesType  = 2
)

// newFrame passes any field that is a number, or bytes, or both.
func newFrame(numbers, bytes bool) *frame {
	f := &frame{}
	for field := 1; field < framedFields; field++ {
		if numbers {
			f.steps[field<<3|varintType] = skipNumber
		}
		if bytes {
			f.steps[field<<3|bytesType] = skipBytes
		}
	}
	return f
}

func (f *frame) nest(field int, inner *frame) *frame {
	f.steps[field<<3|bytesType], f.nested[field] = descend, inner
	return f
}

// holds reports whether a message fits the frame.
func (f *frame) holds(data []byte) bool {
	for at := 0; at < len(data); {
		tag := uint(data[at])
		if at++; tag >= 0x80 && at < len(data) {
			tag = tag&0x7f | uint(data[at])<<7
			at++
		}
		if tag >= uint(len(f.steps)) || at >= len(data) {
			return false
		}
		step, number := f.steps[tag], uint64(data[at])
		if at++; number >= 0x80 {
			var width int
			if number, width = binary.Uvarint(data[at-1:]); width <= 0 {
				return false
			}
			at += width - 1
		}
		if step == skipNumber {
			continue
		}
		if step == giveUp || number > uint64(len(data)-at) {
			return false
		}
		end := at + int(number)
		if step == descend && end > at && !f.nested[tag>>3].holds(data[at:end]) {
			return false
		}
		at = end
	}
	return true
}

// typeName is an object's apiVersion and kind.
type typeName struct{ apiVersion, kind string }

// layout is the frame of a type. If metaFirst is set, its first field is an ObjectMeta.
type layout struct {
	*frame
	metaFirst bool
}

var layouts = struct {
	sync.RWMutex
	of     map[typeName]layout
	frames map[*shape]*frame
}{of: map[typeName]layout{}, frames: map[*shape]*frame{}}

func layoutOf(apiVersion, kind []byte) layout {
	layouts.RLock()
	l, found := layouts.of[typeName{string(apiVersion), string(kind)}]
	layouts.RUnlock()
	if found {
		return l
	}
	name := typeName{string(apiVersion), string(kind)}
	s := shapeOf(goType(name.apiVersion, name.kind))
	layouts.Lock()
	defer layouts.Unlock()
	l = layout{buildFrame(s), s.startsWithMeta()}
	layouts.of[name] = l
	return l
}

// anyFields is the frame of a message whose layout is not known.
var anyFields = newFrame(true, true)

func buildFrame(s *shape) *frame {
	if len(s.fields) == 0 {
		return anyFields
	}
	if f := layouts.frames[s]; f != nil {
		return f
	}
	f := newFrame(true, true)
	layouts.frames[s] = f
	for number, field := range s.fields[:min(len(s.fields), framedFields)] {
		if field == nil || number == 0 {
			continue
		}
		if field.delimited {
			f.steps[number<<3|varintType] = giveUp
		}
		if field.fields != nil {
			f.nest(number, buildFrame(field))
		}
	}
	return f
}
