package redact

import "reflect"

// TextFields returns each field under a type that can hold text, bytes or a CRC, and whether it is classified.
func TextFields(t reflect.Type, found map[string]bool) {
	var visit func(t reflect.Type, name string)
	visit = func(t reflect.Type, name string) {
		switch kind := t.Kind(); {
		case t.String() == "time.Time" || t.String() == "distro.Flags" || t.String() == "wal.Op":
		case kind == reflect.Struct:
			for field := range t.Fields() {
				if stored(field) {
					visit(field.Type, fieldName(t, field))
				}
			}
		case kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Array:
			visit(t.Elem(), name)
		case kind == reflect.Map:
			if found[name] = classes[name] != nil; t.Elem().Kind() != reflect.Uint32 || !isChecksum[name] {
				visit(t.Elem(), name+"'s values")
			}
		case t == reflect.TypeFor[uint32]():
			_, found[name] = isChecksum[name]
		case kind == reflect.String || kind == reflect.Uint8 || kind == reflect.Interface:
			found[name] = classes[name] != nil
		}
	}
	visit(t, t.String())
}

// Classified lists the classified fields, and whether each is taken to hold only this program's constants.
func Classified() map[string]bool {
	out := map[string]bool{}
	for name, c := range classes {
		out[name] = reflect.ValueOf(c).Pointer() == reflect.ValueOf(own).Pointer()
	}
	return out
}
