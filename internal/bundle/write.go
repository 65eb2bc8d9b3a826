package bundle

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"

	"github.com/etcdrescue/etcd-rescue/internal/diagnose/report"
	"github.com/etcdrescue/etcd-rescue/internal/format/bundlefile"
)

// The layout of the archive.
const (
	jointName   = "joint.json"
	outlineName = "outline.json"
	walName     = "wal.tsv"
)

// Findings is a diagnosis of the bundle, for people who do not have the tool. It is not read back.
type Findings struct {
	JSON, HTML []byte
	Plans      []report.RepairPlan
}

// packer gathers the files, so that the manifest can come first.
type packer struct {
	files    []File
	contents [][]byte
	err      error
}

func (p *packer) add(name, holds string, content []byte) {
	p.files = append(p.files, File{name, int64(len(content)), fmt.Sprintf("%x", sha256.Sum256(content)), holds})
	p.contents = append(p.contents, content)
}

func addJSON[T any](p *packer, name, holds string, value T) {
	content, err := json.MarshalIndent(value, "", " ")
	p.err = errors.Join(p.err, err)
	p.add(name, holds, append(content, '\n'))
}

// Write writes the archive, and completes the manifest.
func (b *Bundle) Write(w io.Writer, findings Findings) error {
	var body, head packer
	body.add("report.html", "the findings as one page, for a browser", findings.HTML)
	body.add("findings.json", "the findings, as diagnose --deep -o json prints them", findings.JSON)
	if len(findings.Plans) > 0 {
		addJSON(&body, "plans.json", "what repair would do to each stopped member that needs it", findings.Plans)
	}
	addJSON(&body, jointName, "what came of holding the sources against each other", b.Joint)
	b.Manifest.Format, b.Manifest.Sources = Format, nil
	b.Manifest.Given.Fatal = nil
	for _, log := range b.Manifest.Given.Logs {
		b.Manifest.Given.Fatal = append(b.Manifest.Given.Fatal, FatalLine{log.File, log.Fatal})
	}
	for i, m := range b.Members {
		name := m.Facts.Name
		b.Manifest.Sources = append(b.Manifest.Sources, name)
		addJSON(&body, bundlefile.MemberFile(i, bundlefile.FactsName), "indices, damage, space, files, disk and flags of "+name, m.Facts)
		addJSON(&body, bundlefile.MemberFile(i, outlineName), "filesystem, and keyed hashes by revision range, of "+name, m.Outline)
		if m.WAL != nil {
			body.add(bundlefile.MemberFile(i, walName), "index, term, operation and size of the WAL entries of "+name, m.WAL)
		}
	}
	for i, log := range b.Logs {
		body.add(fmt.Sprintf("logs/%d.log", i+1), "the known messages at the end of "+log.Origin, []byte(log.Lines))
	}
	b.Manifest.Files = body.files
	addJSON(&head, bundlefile.ManifestName, "", b.Manifest)

	z := gzip.NewWriter(w)
	archive := tar.NewWriter(z)
	for _, p := range []packer{head, body} {
		if p.err != nil {
			return p.err
		}
		for i, f := range p.files {
			header := &tar.Header{Name: bundlefile.Folder + f.Name, Size: f.Size, Mode: 0o644, ModTime: b.Manifest.Created}
			if err := archive.WriteHeader(header); err != nil {
				return err
			}
			if _, err := archive.Write(p.contents[i]); err != nil {
				return err
			}
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return z.Close()
}
