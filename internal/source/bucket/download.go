package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/minio/minio-go/v7"
)

var errChanged = errors.New("it was replaced while it was being read")

// Download writes an object to w. A download that is cut goes on from where it was, and fails if the object is no
// longer the one that o describes. An error of w's is returned as it is.
func (c *Client) Download(ctx context.Context, o Object, w io.Writer) error {
	a, err := Parse(o.Address)
	if err != nil || o.Size == 0 {
		return err
	}
	out := &counter{Writer: w}
	return c.try(ctx, "download", a, func(api *minio.Core) (bool, error) {
		from := out.written
		body, err := openAt(ctx, api, a, o, from)
		if err != nil {
			return false, err
		}
		defer body.Close()
		if _, err = io.CopyBuffer(out, io.LimitReader(body, o.Size-from), make([]byte, 256<<10)); out.written == o.Size {
			return true, nil
		} else if err == nil {
			err = io.ErrUnexpectedEOF
		}
		return out.written > from, err
	})
}

// openAt asks for an object from an offset on. It does not trust the server to heed either the range or the condition.
func openAt(ctx context.Context, api *minio.Core, a Address, o Object, from int64) (io.ReadCloser, error) {
	var options minio.GetObjectOptions
	if from > 0 {
		options.Set("Range", fmt.Sprintf("bytes=%d-", from))
		if o.ETag != "" && !strings.HasPrefix(o.ETag, "W/") { // a weak tag matches nothing
			options.Set("If-Match", `"`+o.ETag+`"`)
		}
	}
	body, info, header, err := api.GetObject(ctx, a.Bucket, a.Key, options)
	if err != nil {
		return nil, err
	}
	start, size := int64(0), info.Size
	if sent := header.Get("Content-Range"); sent != "" {
		_, err = fmt.Sscanf(sent, "bytes %d-%d/%d", &start, new(int64), &size)
	}
	switch {
	case err != nil || start > from:
		err = fmt.Errorf("the server sent the range %q", header.Get("Content-Range"))
	case info.ETag != o.ETag, size >= 0 && size != o.Size, o.ETag == "" && info.LastModified.Unix() != o.ModTime.Unix():
		err = errChanged
	default:
		_, err = io.CopyN(io.Discard, body, from-start)
	}
	if err != nil {
		body.Close()
		return nil, err
	}
	return body, nil
}

// counter counts what is written, and marks a failure to write as this machine's.
type counter struct {
	io.Writer
	written int64
}

func (c *counter) Write(p []byte) (int, error) {
	n, err := c.Writer.Write(p)
	if err != nil {
		return n, localError{err}
	}
	c.written += int64(n)
	return n, nil
}
