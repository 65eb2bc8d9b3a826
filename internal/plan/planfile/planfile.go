// Package planfile reads and writes the file of --save-plan.
package planfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
)

// Format is the version of a saved plan.
const Format = 1

// maxSize leaves room for losses that list every key of a large cluster.
const maxSize = 256 << 20

// File is a saved plan. Request holds the command's options, with all that was random or derived filled in.
type File[Request any] struct {
	Format int `json:"format"`
	*plan.Report
	Request Request      `json:"request"`
	Inputs  []plan.Input `json:"inputs"`
	// Snapshot names a file beside the plan that holds the result, for hosts that cannot reach the sources.
	Snapshot string `json:"snapshot,omitempty"`
}

// Reviewed is what applying the file is held to.
func (f *File[Request]) Reviewed() *plan.Reviewed { return plan.ReviewSaved(f.Inputs, f.Data) }

// Save writes the file. It replaces an earlier plan, unless that has a snapshot beside it.
func (f File[Request]) Save(path string) error {
	f.Format = Format
	request, err := json.Marshal(f.Request)
	if err != nil {
		return err
	}
	// JSON changes a name that is not UTF-8, and the plan would then act on another folder.
	unescaped := bytes.ReplaceAll(request, []byte(`\\`), nil)
	if bytes.Contains(unescaped, []byte(`\ufffd`)) {
		return errs.Usagef("a plan cannot record a path, name or prefix that is not UTF-8").
			Because("Rename it, or run the command with --apply and without --save-plan.")
	}
	if old, err := Load[json.RawMessage](path); err == nil && old.Snapshot == "" {
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	return scratch.Output(path, func(w *os.File) error {
		out := json.NewEncoder(w)
		out.SetIndent("", "  ")
		return out.Encode(f)
	})
}

// Load reads a saved plan.
func Load[Request any](path string) (*File[Request], error) {
	content, err := textfile.ReadUpTo(path, maxSize)
	if err != nil {
		return nil, errs.New("cannot read the plan: %w", err)
	}
	var f File[Request]
	err = json.Unmarshal([]byte(content), &f)
	switch {
	case f.Format > Format:
		return nil, errs.New("%s is a plan of format %d, from a later release of etcd-rescue", path, f.Format)
	case err != nil:
		return nil, errs.New("%s is not a plan: %s", path, describeMistake(content, err))
	case f.Format < 1 || f.Report == nil || f.Data == nil:
		return nil, errs.New("%s is not a plan that --save-plan wrote", path)
	}
	return &f, nil
}

func describeMistake(content string, err error) string {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := strings.Count(content[:syntax.Offset], "\n") + 1
		return cmp.Or(textfile.LikelyMistake(content), fmt.Sprintf("line %d: %s", line, err))
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Sprintf("%s cannot be a JSON %s", cmp.Or(strings.TrimPrefix(wrong.Field, "Report."), "a plan"), wrong.Value)
	}
	return err.Error()
}
