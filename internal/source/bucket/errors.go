package bucket

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
)

// Fault is why a request failed. None says anything about what an object holds.
type Fault int

// The faults.
const (
	// Unreachable covers the network, and a server that fails or is too busy.
	Unreachable Fault = iota
	// Misdirected is an endpoint that cannot be the right one, or whose certificate is not trusted.
	Misdirected
	// BadKeys are keys that the server does not take, and Denied is a request that they do not allow.
	BadKeys
	Denied
	NoBucket
	NoObject
	// Changed is an object that was replaced while it was being read.
	Changed
	// Archived is an object in cold storage.
	Archived
	// Rejected is any other refusal.
	Rejected
)

// Error is a request that failed.
type Error struct {
	Fault  Fault
	advice *errs.Error
}

func (e *Error) Error() string { return e.advice.Error() }

func (e *Error) Unwrap() error { return e.advice }

func (e *Error) passing() bool { return e.Fault == Unreachable }

// Is reports whether a request failed with this fault.
func Is(err error, fault Fault) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && failure.Fault == fault
}

// Absent is the error for an address at which there is no object.
func (c *Client) Absent(address string) *Error {
	return &Error{NoObject, errs.New("%s does not exist", address).Because("The server at " + c.Endpoint() + " has no such object or folder.")}
}

// diagnosis is a fault, a clause that says it, and advice.
type diagnosis struct {
	fault       Fault
	why, advice string
}

// explain does not wrap err, whose text is the server's and may quote the request.
func (c *Client) explain(verb string, a Address, err error) *Error {
	d := diagnoseNetwork(err)
	if reply, ok := errors.AsType[minio.ErrorResponse](err); ok {
		d = c.diagnoseReply(a, reply)
	}
	failure := errs.New("cannot %s %s at %s: %s", verb, a, c.endpoint, d.why)
	if d.advice != "" {
		failure.Because(d.advice)
	}
	if c.settings.Endpoint == "" && d.fault != NoObject && d.fault != Changed && d.fault != Archived {
		failure.Because("If the bucket is not at Amazon, name its server with --s3-endpoint URL.")
	}
	return &Error{d.fault, failure}
}

var (
	replaced = diagnosis{Changed, errChanged.Error(), "Nothing of it was used. Run the command again."}
	notS3    = diagnosis{Misdirected, errNotS3.Error(), "Is that the port of a web console?"}
)

func diagnoseNetwork(err error) diagnosis {
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	if certificate, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return diagnosis{Misdirected, "its certificate is not trusted: " + certificate.Err.Error(),
			"For a private CA, give its certificate with --s3-ca FILE or in AWS_CA_BUNDLE."}
	}
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	lookup, _ := errors.AsType[*net.DNSError](err)
	switch {
	case errors.Is(err, errChanged):
		return replaced
	case errors.Is(err, errMetadata):
		return diagnosis{Misdirected, "that is " + errMetadata.Error(), ""}
	case notTLS || errors.Is(err, http.ErrSchemeMismatch):
		return diagnosis{Misdirected, "the server does not speak TLS", "If it serves plain HTTP, start the endpoint with http://."}
	case lookup != nil && lookup.IsNotFound:
		return diagnosis{Misdirected, "no host is named " + lookup.Name, ""}
	case errors.Is(err, errNotS3):
		return notS3
	}
	return diagnosis{Unreachable, err.Error(), "The request was tried several times. That says nothing about the backups there."}
}

var (
	keyCodes     = []string{"InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "ExpiredToken", "TokenRefreshRequired", "InvalidSecurity"}
	busyStatuses = []int{http.StatusRequestTimeout, http.StatusTooManyRequests}
	plainCode    = regexp.MustCompile(`^[A-Za-z]{1,60}$`)
)

func (c *Client) diagnoseReply(a Address, reply minio.ErrorResponse) diagnosis {
	status, keys := reply.StatusCode, c.settings.Keys
	answer := strings.TrimSpace(fmt.Sprint(status, " ", cmp.Or(plainCode.FindString(reply.Code), http.StatusText(status))))
	switch {
	case reply.Code == minio.NoSuchBucket:
		return diagnosis{NoBucket, "there is no bucket named " + a.Bucket, ""}
	case status == http.StatusNotFound:
		return diagnosis{NoObject, "there is no such object", ""}
	case status == http.StatusPreconditionFailed, status == http.StatusRequestedRangeNotSatisfiable:
		return replaced
	case reply.Code == "InvalidObjectState":
		return diagnosis{Archived, "it is in cold storage", "Have the provider bring it back first, as with `aws s3api restore-object`."}
	case reply.Code == "RequestTimeTooSkewed":
		return diagnosis{Rejected, "this machine's clock is too far from the server's", "Set the clock, and try again."}
	case slices.Contains(keyCodes, reply.Code) && keys.ID != "":
		return diagnosis{BadKeys, "the server does not accept the keys (" + reply.Code + ")", "They came from " + keys.Origin + "."}
	case (status == http.StatusForbidden || status == http.StatusUnauthorized || reply.Code == "UnsupportedAlgorithm") && keys.ID == "":
		return diagnosis{Denied, "access is denied, and no keys were found", giveKeys +
			" sudo drops those variables. An instance's role is never used. On k3s or rke2, --s3-from takes the cluster's own keys."}
	case status == http.StatusForbidden || status == http.StatusUnauthorized:
		return diagnosis{Denied, "access is denied", "The keys came from " + keys.Origin + ". They need s3:ListBucket and s3:GetObject."}
	case reply.Code == minio.AuthorizationHeaderMalformed, reply.Code == minio.InvalidRegion, status/100 == 3:
		return diagnosis{Rejected, "the bucket is not in the region " + c.region(a.Bucket) + ", or not at that server (" + answer + ")",
			"Check --s3-region and --s3-endpoint. Redirects are not followed."}
	case status >= 500 && status != http.StatusNotImplemented, slices.Contains(busyStatuses, status), reply.Code == "RequestTimeout":
		return diagnosis{Unreachable, "the server keeps answering " + answer, "That says nothing about the backups there. Try again later."}
	case status == 0: // the library could not make sense of a reply that succeeded
		return notS3
	case status == http.StatusBadRequest && c.endpoint.Scheme == "http" && strings.Contains(reply.Message, "HTTPS"):
		return diagnosis{Misdirected, "the server speaks only TLS", "Start the endpoint with https://."}
	}
	return diagnosis{Rejected, "the server answers " + answer, ""}
}
