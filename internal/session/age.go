package session

import (
	"context"
	"regexp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/source/archive"
)

func checkIdentityNames(files []string) error {
	if slices.ContainsFunc(files, privateKey.MatchString) {
		return errs.Usagef("--age-identity takes the name of a file, and was given a private key").
			Because(`To keep a key off the disk, give it as <(echo "$KEY").`)
	}
	return nil
}

var privateKey = regexp.MustCompile(`AGE-SECRET-KEY-(PQ-)?1\w{20}|PRIVATE KEY-----`)

// readIdentities reads the files of --age-identity. A session does so once, since they may be pipes.
func readIdentities(files []string) (ids archive.Identities, _ error) {
	for _, file := range files {
		text, err := textfile.ReadPipe(file)
		if err == nil {
			err = ids.Add(text)
		}
		if err != nil {
			return ids, errs.New("--age-identity %s: %w", file, err)
		}
	}
	return ids, nil
}

// fileKeyQuestion lets another host open an age file. It gets the key of that one file, and never an identity.
var fileKeyQuestion = remote.Question[[]byte, archive.FileKey]{Name: "the key of an age file"}

// unlock opens age files on the location's host.
func (w Location) unlock(ctx context.Context) archive.Unlock {
	return func(header []byte) (archive.FileKey, error) {
		if w.session == nil {
			return fileKeyQuestion.Ask(ctx, header)
		}
		ids, err := w.session.identities()
		return ids.Unlock(header), err
	}
}
