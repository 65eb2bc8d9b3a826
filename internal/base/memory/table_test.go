package memory

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
)

type failure struct{ error }

// within governs the test with a room of its own, but without the watch.
func within(t *testing.T, bytes int64, dir string) {
	g := &governor{Options: Options{Fail: func(err error) { panic(failure{err}) }}}
	g.room.Store(&room{bytes, "in the test"})
	governed.Store(g)
	UseScratch(scratch.Dir(dir))
	t.Cleanup(func() { governed.Store(nil) })
}

func diskDir(t *testing.T) string {
	for _, parent := range []string{t.TempDir(), "/var/tmp"} {
		if r, err := newRegion(scratch.Dir(parent), 1); err == nil {
			r.file.Close()
			return parent
		}
	}
	t.Skip("there is no disk to map tables from")
	return ""
}

func TestTablesBeyondTheirShareLeaveTheHeap(t *testing.T) {
	within(t, 64<<20, diskDir(t))
	const n = 16 << 20 // twice the room
	var table, early []int64
	for i := range int64(n) {
		if table = Append(table, i); i == n/2 {
			early = slices.Clip(table)
		}
	}
	branch := Append(early, -1)
	if heap := readHeap().objects; heap > 48<<20 {
		t.Fatalf("the heap has %d bytes", heap)
	}
	for i, got := range table {
		if got != int64(i) || i < len(early) && (early[i] != got || branch[i] != got) {
			t.Fatalf("item %d is %d", i, got)
		}
	}
	if branch[len(early)] != -1 {
		t.Fatal("two slices of one table share what was appended to them")
	}
	before := len(regions.at)
	Free(table)
	Free(branch)
	if freed := before - len(regions.at); freed != 2 {
		t.Fatalf("%d of 2 tables gave back their scratch space", freed)
	}
}

func TestATableWithNowhereToGoEndsTheJob(t *testing.T) {
	within(t, 64<<20, os.DevNull)
	if table := Table[byte](30 << 20); len(table) != 30<<20 {
		t.Fatal("a table that the heap can take was not made")
	}
	defer func() {
		err, _ := recover().(failure)
		if !errors.Is(err.error, errTooLittle) || !strings.Contains(strings.Join(errs.From(err.error).Details, " "), "--scratch-dir") {
			t.Fatalf("the error is %v", err.error)
		}
	}()
	Table[byte](100 << 20)
}

func TestNeedNamesARoomThatIsEnough(t *testing.T) {
	within(t, 64<<20, "")
	if err := Need("to test", 20<<20); err != nil {
		t.Fatal(err)
	}
	err := Need("to test", 100<<20)
	var named int64
	if _, scanErr := fmt.Sscanf(fmt.Sprint(err), "too little memory to test: at least %d bytes", &named); scanErr != nil {
		t.Fatalf("the error is %v", err)
	}
	within(t, named+1<<20, "")
	if err := Need("to test", 100<<20); err != nil {
		t.Fatal(err)
	}
}

func TestATableCannotHidePointers(t *testing.T) {
	within(t, 64<<20, "")
	defer func() {
		if recover() == nil {
			t.Fatal("it was made")
		}
	}()
	Table[struct{ name [1]string }](1 << 20)
}

func TestAShortageEndsItsJobThoughItsErrorIsDropped(t *testing.T) {
	within(t, 64<<20, "")
	err := Job(t.Context(), func(outer context.Context) error {
		inner := Job(outer, func(ctx context.Context) error {
			_ = Need("to test", 100<<20)
			return errs.From(ctx.Err()).Because("Nothing was changed.")
		})
		if !errors.Is(inner, errTooLittle) || !slices.Contains(errs.From(inner).Details, "Nothing was changed.") {
			t.Errorf("the inner job ended in %v", inner)
		}
		if Fits(100<<20) || outer.Err() != nil {
			t.Error("the outer job was ended too")
		}
		_ = Need("to test", 100<<20)
		return nil
	})
	if !errors.Is(err, errTooLittle) {
		t.Fatalf("the outer job ended in %v", err)
	}
}
