// Package k3s checks a k3s or rke2 server's own files against the bootstrap record in its datastore. The record holds
// the cluster's CA keys, encrypted with the token, under a key that is named after a hash of the token.
package k3s

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// Prefix starts the key of a bootstrap record.
const Prefix = "/bootstrap/"

// Fit is how a token stands to the record.
type Fit string

// The ways in which a token can stand.
const (
	Fits    Fit = "fits"
	Wrong   Fit = "wrong"
	Missing Fit = "missing"
	// NoRecord means that the store has nothing to hold a token against.
	NoRecord Fit = "no-record"
	// RecordDamaged means that the record has the token's name, and does not decrypt.
	RecordDamaged Fit = "record-damaged"
)

// Check is the outcome. It holds neither the token nor a hash of it.
type Check struct {
	Token  Fit    `json:"token"`
	Origin string `json:"token_from,omitempty"`
	// Server is the folder that holds tls and cred, or "".
	Server string `json:"server_dir,omitempty"`
	// Newer lists the files in it that differ from the record and were written after it.
	Newer []string `json:"newer_files,omitempty"`
	// Name is the one under which the server's etcd joins its cluster.
	Name string `json:"member_name,omitempty"`
}

// ServerDir returns the server folder of a state.db, an etcd data dir or a snapshot that lies under its db, or "".
func ServerDir(path string) string {
	path, _ = filepath.Abs(path) // without a working folder, nothing is found
	for range 2 {
		path = filepath.Dir(path)
		server := filepath.Dir(path)
		if filepath.Base(path) == "db" && slices.ContainsFunc([]string{"token", "tls", "cred"}, func(name string) bool {
			_, err := os.Stat(filepath.Join(server, name))
			return err == nil
		}) {
			return server
		}
	}
	return ""
}

// ReadToken reads a token from a file. With no file, there is none.
func ReadToken(path string) (distro.Token, error) {
	if path == "" {
		return distro.Token{}, nil
	}
	content, err := textfile.Read(path)
	if err != nil {
		return distro.Token{}, err
	}
	content = strings.TrimSpace(content)
	if content == "" || strings.Contains(content, "\n") {
		return distro.Token{}, fmt.Errorf("%s does not hold a token, which is one line", path)
	}
	return distro.Token{Secret: content, Origin: path}, nil
}

// password is the secret part of K10<CA hash>::<user>:<password>, or a bare token itself.
func password(token string) string {
	if rest, full := strings.CutPrefix(token, "K10"); full {
		if _, credentials, ok := strings.Cut(rest, "::"); ok {
			rest = credentials
		}
		if _, secret, ok := strings.Cut(rest, ":"); ok {
			return secret
		}
	}
	return token
}

// Examine holds a token, and the files under server, to the records, which are given by key.
func Examine(records map[string][]byte, token distro.Token, server string) *Check {
	c := &Check{Token: Wrong, Origin: token.Origin, Server: server}
	if len(records) == 0 {
		c.Token = NoRecord
	} else if token.Secret == "" {
		c.Token = Missing
	}
	// Old releases named the record after the whole token, or after none. Later ones take such a record over
	// (migrateOldTokens in k3s's pkg/cluster/storage.go).
	for _, secret := range []string{password(token.Secret), token.Secret, ""} {
		sealed, ok := records[fmt.Sprintf("%s%.6x", Prefix, sha256.Sum256([]byte(secret)))]
		if !ok {
			continue
		}
		c.Token = RecordDamaged
		if plain, err := decrypt(secret, sealed); err == nil {
			c.Token, c.Newer = Fits, newer(plain, server)
		}
		break
	}
	return c
}

// decrypt opens SALT:BASE64, where the latter is an AES-GCM nonce and ciphertext.
func decrypt(secret string, record []byte) ([]byte, error) {
	salt, encoded, _ := bytes.Cut(record, []byte(":"))
	sealed, err := base64.StdEncoding.AppendDecode(nil, encoded)
	if err != nil {
		return nil, err
	}
	key, err := pbkdf2.Key(sha1.New, secret, salt, 4096, 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	gcm, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		return nil, err
	}
	return gcm.Open(nil, nil, sealed, nil)
}

// paths maps the names in a record to the server's files.
var paths = map[string]string{
	"ServerCA": "tls/server-ca.crt", "ServerCAKey": "tls/server-ca.key",
	"ClientCA": "tls/client-ca.crt", "ClientCAKey": "tls/client-ca.key",
	"RequestHeaderCA": "tls/request-header-ca.crt", "RequestHeaderCAKey": "tls/request-header-ca.key",
	"ServiceKey":   "tls/service.key",
	"ETCDServerCA": "tls/etcd/server-ca.crt", "ETCDServerCAKey": "tls/etcd/server-ca.key",
	"ETCDPeerCA": "tls/etcd/peer-ca.crt", "ETCDPeerCAKey": "tls/etcd/peer-ca.key",
	"PasswdFile": "cred/passwd", "IPSECKey": "cred/ipsec.psk",
	"EncryptionConfig": "cred/encryption-config.json", "EncryptionHash": "cred/encryption-state.json",
}

// skew is by how many seconds a file must be newer for k3s to refuse it. It overwrites any other that differs
// (systemTimeSkew in k3s's pkg/cluster/bootstrap.go).
const skew = 3

// newer finds nothing in the records of old releases, which hold no times (migrateBootstrapData, in the same file).
func newer(plain []byte, server string) (found []string) {
	var files map[string]struct {
		Timestamp time.Time
		Content   []byte
	}
	if server == "" || json.Unmarshal(plain, &files) != nil {
		return nil
	}
	for name, want := range files {
		if paths[name] != "" && differsSince(filepath.Join(server, paths[name]), want.Content, want.Timestamp.Unix()+skew) {
			found = append(found, paths[name])
		}
	}
	slices.Sort(found)
	return found
}

func differsSince(path string, want []byte, since int64) bool {
	f, err := fileio.OpenQuietly(path)
	if err != nil {
		return false // k3s writes a missing file again
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() || info.ModTime().Unix() < since {
		return false
	}
	got, err := io.ReadAll(io.LimitReader(f, int64(len(want))+1))
	return err == nil && !bytes.Equal(got, want)
}
