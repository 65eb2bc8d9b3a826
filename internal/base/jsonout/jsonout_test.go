package jsonout_test

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
)

const hostile = "<a>\x1b\x7f\u009b"

func TestWriteLeavesNothingForATerminalToActOn(t *testing.T) {
	var out strings.Builder
	if err := jsonout.Write(&out, hostile); err != nil || out.String() != `"<a>\u001b\u007f\u009b"`+"\n" {
		t.Errorf("got %q, %v", out.String(), err)
	}
}

func TestStreamIsOneDocumentOrNone(t *testing.T) {
	type head struct{ Count int }
	for _, c := range []struct {
		items []string
		err   error
	}{{nil, nil}, {[]string{hostile, "b"}, nil}, {[]string{"a"}, errors.New("the disk failed")}} {
		var out strings.Builder
		err := jsonout.Stream(&out, head{2}, "items", func(emit func(string)) error {
			for _, item := range c.items {
				emit(item)
			}
			return c.err
		})
		var got struct {
			Count int
			Items []string
		}
		decodes := json.Unmarshal([]byte(out.String()), &got) == nil
		if !errors.Is(err, c.err) || decodes != (c.err == nil) || strings.ContainsAny(out.String(), "\x1b\x7f\u009b") {
			t.Errorf("%q: got %q, %v", c.items, out.String(), err)
		}
		if decodes && (got.Count != 2 || !slices.Equal(got.Items, c.items)) {
			t.Errorf("%q reads back as %+v", c.items, got)
		}
	}
}

func TestExactBytesOnlyWhereJSONLosesThem(t *testing.T) {
	if jsonout.Exact("é") != nil || jsonout.AllExact([]string{"a", "é"}) != nil {
		t.Error("UTF-8 was given twice")
	}
	if got := jsonout.AllExact([]string{"a", "\xe9"}); !reflect.DeepEqual(got, [][]byte{{'a'}, {0xe9}}) {
		t.Errorf("got %q", got)
	}
}
