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

func TestAFilledListIsPrintedAsOneThatWasThere(t *testing.T) {
	type item struct{ Items []string }
	type document struct {
		Items []item
		Inner struct{ Items []item }
		After int
	}
	for _, items := range [][]item{{}, {{[]string{}}}, {{[]string{hostile}}, {}}} {
		empty := document{Items: []item{}}
		empty.Inner.Items = []item{}
		full := empty
		full.Inner.Items = items
		var got, want strings.Builder
		err := errors.Join(jsonout.WriteFilled(&got, empty, "Items", 2, slices.Values(items)), jsonout.Write(&want, full))
		if err != nil || got.String() != want.String() {
			t.Errorf("got %s, %v\nwant %s", &got, err, &want)
		}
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
