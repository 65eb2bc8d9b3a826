package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// Go evaluates every argument of cmp.Or, so cmp.Or(check(), act()) acts although the check has failed.
func TestCmpOrRunsNothingAfterAnError(t *testing.T) {
	positions := token.NewFileSet()
	var files []*ast.File
	fixtures.Must(t, filepath.WalkDir("../..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") {
			return err
		}
		file, err := parser.ParseFile(positions, path, nil, parser.SkipObjectResolution)
		files = append(files, file)
		return err
	}))
	if len(files) < 100 {
		t.Fatalf("only %d Go files were found", len(files))
	}
	for _, call := range callsAfterAnError(files) {
		t.Errorf("%s: %s runs even if an earlier argument of cmp.Or is an error", positions.Position(call.Pos()), types.ExprString(call))
	}
}

func TestTheCmpOrGuard(t *testing.T) {
	for expression, want := range map[string]int{
		`cmp.Or(ctx.Err(), next())`:                         1,
		`cmp.Or(err, f.Close(), g.Close())`:                 2,
		`cmp.Or(r.validate(), r.dial(ctx))`:                 1,
		`cmp.Or(os.MkdirAll(dir, 0o700), os.Rename(a, b))`:  1,
		`cmp.Or(r.validate(), ctx.Err())`:                   0,
		`cmp.Or(err, fmt.Errorf("%s differs", name))`:       0,
		`cmp.Or(name, os.Getenv("NAME"), path.Base("a/b"))`: 0,
	} {
		source := "package p\nfunc (r run) validate() error\nvar _ = " + expression
		file, err := parser.ParseFile(token.NewFileSet(), "", source, 0)
		fixtures.Must(t, err)
		if got := len(callsAfterAnError([]*ast.File{file})); got != want {
			t.Errorf("%s: %d calls were rejected, not %d", expression, got, want)
		}
	}
}

// harmless calls only make an error or fetch one.
func harmless(function string) bool {
	makers := []string{"error", "errors.Join", "errors.New", "errors.Unwrap", "fmt.Errorf"}
	return strings.HasSuffix(function, ".Err") || slices.Contains(makers, function)
}

// callsAfterAnError finds the calls after the first argument of each cmp.Or that chooses among errors. It goes by
// names, since loading types would take far longer than the test is worth.
func callsAfterAnError(files []*ast.File) (found []*ast.CallExpr) {
	returnsError := errorFunctions(files)
	isError := func(arg ast.Expr) bool {
		call, ok := arg.(*ast.CallExpr)
		if !ok {
			return strings.HasSuffix(strings.ToLower(types.ExprString(arg)), "err")
		}
		name := types.ExprString(call.Fun)
		if function, ok := strings.CutPrefix(name, "os."); ok {
			return function != "Getenv" && function != "TempDir"
		}
		return harmless(name) || returnsError[name[strings.LastIndex(name, ".")+1:]]
	}
	for _, file := range files {
		for node := range ast.Preorder(file) {
			or, ok := node.(*ast.CallExpr)
			if !ok || types.ExprString(or.Fun) != "cmp.Or" || !slices.ContainsFunc(or.Args, isError) {
				continue
			}
			for _, arg := range or.Args[1:] {
				if call, ok := arg.(*ast.CallExpr); ok && !harmless(types.ExprString(call.Fun)) {
					found = append(found, call)
				}
			}
		}
	}
	return found
}

// errorFunctions tells, for each name of a function or method with one result, whether that is always an error.
func errorFunctions(files []*ast.File) map[string]bool {
	returnsError := map[string]bool{}
	for _, file := range files {
		for _, decl := range file.Decls {
			f, ok := decl.(*ast.FuncDecl)
			if !ok || f.Type.Results.NumFields() != 1 {
				continue
			}
			soFar, seen := returnsError[f.Name.Name]
			returnsError[f.Name.Name] = (soFar || !seen) && types.ExprString(f.Type.Results.List[0].Type) == "error"
		}
	}
	return returnsError
}
