package main

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

const module = "github.com/etcdrescue/etcd-rescue/"

// api lists what other programs can use, a line a name. A type of an internal package has no name that they could
// write, so it is spelt out under each name that leads to it.
type api []string

func typeName(t types.Type) string { return types.TypeString(t, (*types.Package).Name) }

func isInternal(t types.Type) bool {
	named, ok := t.(*types.Named)
	return ok && named.Obj().Pkg() != nil && strings.HasPrefix(named.Obj().Pkg().Path(), module+"internal/")
}

func (a *api) add(name, wrappers string, t types.Type) {
	// An alias of an internal type is listed by its name, and spelt out too: giving a type a name changes nothing for callers.
	if target := types.Unalias(t); target != t && isInternal(target) {
		a.add(name, wrappers, target)
	}
	if isInternal(t) {
		t = t.Underlying()
	}
	switch t := t.(type) {
	case *types.Pointer:
		a.add(name, wrappers+"*", t.Elem())
	case *types.Slice:
		a.add(name, wrappers+"[]", t.Elem())
	case *types.Struct:
		*a = append(*a, name+" "+wrappers+"struct")
		for field := range t.Fields() {
			if field.Exported() {
				a.add(name+"."+field.Name(), embedding(field), field.Type())
			}
		}
	case *types.Signature:
		list := func(vars *types.Tuple) (names []string) {
			for v := range vars.Variables() {
				names = append(names, typeName(v.Type()))
			}
			return names
		}
		*a = append(*a, fmt.Sprintf("%s func(%s) (%s)", name, strings.Join(list(t.Params()), ", "), strings.Join(list(t.Results()), ", ")))
	default:
		*a = append(*a, name+" "+wrappers+typeName(t))
	}
}

func embedding(field *types.Var) string {
	if field.Embedded() {
		return "embedded "
	}
	return ""
}

func exportedAPI(t *testing.T) (a api) {
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		file, err := exec.Command("go", "list", "-export", "-f", "{{.Export}}", path).Output()
		if err != nil {
			return nil, err
		}
		return os.Open(strings.TrimSpace(string(file)))
	})
	for _, path := range []string{"inspect", "repair", "restore"} {
		pkg, err := compiled.Import(module + path)
		fixtures.Must(t, err)
		for _, name := range slices.DeleteFunc(pkg.Scope().Names(), func(name string) bool { return !token.IsExported(name) }) {
			object := pkg.Scope().Lookup(name)
			a.add(path+"."+name, "", object.Type().Underlying())
			if constant, ok := object.(*types.Const); ok {
				a = append(a, path+"."+name+" = "+constant.Val().ExactString())
			}
			if named, ok := object.Type().(*types.Named); ok {
				for method := range named.Methods() {
					if method.Exported() {
						a.add(path+"."+name+"."+method.Name(), "", method.Type())
					}
				}
			}
		}
	}
	return a
}

func TestGoldenGoAPI(t *testing.T) {
	t.Parallel()
	now := exportedAPI(t)
	promise(t, "api.txt", strings.Join(now, "\n")+"\n", func(old string) {
		for line := range strings.Lines(old) {
			if !slices.Contains(now, strings.TrimSpace(line)) {
				t.Errorf("this is gone or changed: %s", line)
			}
		}
	})
}
