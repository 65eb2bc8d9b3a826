package undelete

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// CheckDir fails unless the files can go into dir. kubectl would apply whatever else was in it.
func CheckDir(dir string) error {
	entries, err := os.ReadDir(dir)
	switch {
	case dir == "":
		return errs.Usagef("--to takes the name of a folder")
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return errs.New("--to: %w", err)
	case len(entries) > 0:
		return errs.Refusef(errs.OutputExists, "%s is not empty, and kubectl would apply what is in it too", dir).
			Because("Choose another folder, or move it away.")
	}
	return nil
}

func (j *job) write() (err error) {
	if err := CheckDir(j.Dir); err != nil {
		return err
	}
	if err := os.MkdirAll(j.Dir, 0o700); err != nil {
		return err
	}
	var files []string
	defer func() {
		// Half of the manifests would pass for all of them.
		for _, file := range files {
			if err != nil {
				os.Remove(file)
			}
		}
	}()
	save := func(name string, data []byte) (string, error) {
		path := filepath.Join(j.Dir, name)
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return "", err
		}
		files = append(files, path)
		_, err = f.Write(data)
		return path, errors.Join(err, f.Close())
	}
	if err := j.writeManifests(save); err != nil {
		return err
	}
	if err := j.writeTxns(save, "keys", j.plain, &j.result.Written); err != nil {
		return err
	}
	if err := j.writeTxns(save, "stored", j.stored, &j.result.Failed); err != nil {
		return err
	}
	if len(j.plain) > 0 {
		j.result.Next = append(j.result.Next, j.load("keys"))
	}
	if len(j.stored) > 0 {
		j.result.Notes = append(j.result.Notes, "Objects that cannot be read are saved as etcd stored them. "+
			"An API server that has their key or type can read them, once they are put back with: "+j.load("stored"))
	}
	return j.t.Err()
}

type saver func(name string, data []byte) (path string, err error)

func (j *job) load(stem string) string {
	return fmt.Sprintf(`for f in %s-*.txn; do etcdctl txn --interactive=false < "$f"; done`, shell.Quote(filepath.Join(j.Dir, stem)))
}

// ifMissing ends the names of files that kubectl passes over in a folder.
const ifMissing = ".if-missing"

func (j *job) writeManifests(save saver) error {
	// kubectl reads a folder in name order.
	digits := max(3, len(strconv.Itoa(len(j.manifests))))
	write := func(c *candidate, n int, ending string) error {
		data, err := c.fields.YAML()
		if err != nil {
			return fmt.Errorf("%s: %w", c.Key, err)
		}
		c.File, err = save(fmt.Sprintf("%0*d-%s%s", digits, n+1, fileName(c.object.String()), ending), data)
		return err
	}
	j.needed, j.manifests = ordered(j.needed), ordered(j.manifests)
	for n, c := range j.needed {
		if err := write(c, n, ifMissing); err != nil {
			return err
		}
	}
	for n, c := range j.manifests {
		if err := write(c, n, ".yaml"); err != nil {
			return err
		}
		j.result.Written = append(j.result.Written, c.Item)
	}
	if len(j.manifests) > 0 {
		j.result.Next = append(j.result.Next, j.applyCommands()...)
	}
	return nil
}

// definitionFlags names the files of the definitions to kubectl.
func definitionFlags(manifests []*candidate) string {
	var flags []string
	for _, c := range manifests {
		if c.path.IsDefinition() {
			flags = append(flags, "-f", c.File)
		}
	}
	return shell.Join(flags...)
}

func (j *job) applyCommands() (commands []string) {
	if len(j.needed) > 0 {
		commands = append(commands, fmt.Sprintf(`for f in %s/*%s; do kubectl get -f "$f" >/dev/null 2>&1 || kubectl create -f "$f"; done`,
			shell.Quote(filepath.Clean(j.Dir)), ifMissing))
	}
	// kubectl looks up every kind before it applies anything, and its wait fails on a definition with no conditions yet.
	if files := definitionFlags(j.manifests); files != "" {
		commands = append(commands, "kubectl apply "+files)
	}
	if files := definitionFlags(slices.Concat(j.needed, j.manifests)); files != "" {
		commands = append(commands, "for try in 1 2 3 4 5; do kubectl wait --for=condition=Established "+files+" && break; sleep 1; done")
	}
	commands = append(commands, shell.Join("kubectl", "apply", "-f", j.Dir))
	// Without this annotation, the volume controller binds a claim again, be it Lost or Bound.
	claims := map[string][]string{}
	for _, c := range j.manifests {
		if c.claim.Name != "" {
			claims[c.claim.Namespace] = append(claims[c.claim.Namespace], "pvc/"+c.claim.Name)
		}
	}
	for _, namespace := range slices.Sorted(maps.Keys(claims)) {
		words := slices.Concat([]string{"kubectl", "annotate", "--namespace=" + namespace}, claims[namespace], []string{bindCompleted + "-"})
		commands = append(commands, shell.Join(words...))
	}
	return commands
}

func fileName(name string) string {
	name = strings.Map(func(r rune) rune {
		letter, digit := r >= 'a' && r <= 'z', r >= '0' && r <= '9'
		if letter || digit || r == '.' {
			return r
		}
		return '-'
	}, strings.ToLower(name))
	return name[:min(len(name), 150)]
}

// A transaction stays under etcd's default limits of 128 operations and 1.5 MiB.
const (
	maxTxnOps   = 100
	maxTxnBytes = 1 << 20
)

// writeTxns writes input for `etcdctl txn`. Each file puts its keys only if none of them exists, so that it cannot
// overwrite newer data. A file has one lease, so that a lease that ends takes no other key with it.
func (j *job) writeTxns(save saver, stem string, keys []*candidate, items *[]Item) error {
	slices.SortStableFunc(keys, func(a, b *candidate) int { return cmp.Compare(a.version.Lease, b.version.Lease) })
	for n := 1; len(keys) > 0; n++ {
		var compares, puts strings.Builder
		count, size, lease, flag := 0, 0, keys[0].version.Lease, ""
		if j.t.HasLease(lease) {
			flag = fmt.Sprintf("--lease=%x ", lease)
		}
		for ; count < min(len(keys), maxTxnOps) && keys[count].version.Lease == lease; count++ {
			c := keys[count]
			value := j.t.Value(c.version)
			size += 2*len(c.Key) + len(value)
			if size > maxTxnBytes && count > 0 {
				break
			}
			if lease != 0 && flag == "" {
				c.warnf("%s, so it comes back without one and will not expire", j.leaseFate())
			}
			fmt.Fprintf(&compares, "create(%+q) = \"0\"\n", c.Key)
			fmt.Fprintf(&puts, "put %s-- %+q %+q\n", flag, c.Key, value)
		}
		file, err := save(fmt.Sprintf("%s-%04d.txn", stem, n), []byte(compares.String()+"\n"+puts.String()+"\n\n"))
		if err != nil {
			return err
		}
		for _, c := range keys[:count] {
			c.File = file
			*items = append(*items, c.Item)
		}
		keys = keys[count:]
	}
	return nil
}

// IsManifest reports whether the item's file is for kubectl, and not for etcdctl.
func (i Item) IsManifest() bool { return filepath.Ext(i.File) == ".yaml" }
