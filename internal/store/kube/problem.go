package kube

import (
	"errors"
	"fmt"
	"strings"
)

// Problem is what is wrong with one stored object. Its Kind says which other fields are set, and each field holds one
// class of text, so that a bundle can redact them one by one. In JSON it is its sentence.
type Problem struct {
	Kind ProblemKind
	// Type is the object's own apiVersion and kind.
	Type Identity
	// Named is the owner as a reference names it, with its UID. Owner is the live object that has that UID.
	Named Identity
	UID   string
	Owner Identity
	// Seal is what the value is encrypted with.
	Seal Seal
	// Definition is the name of a CustomResourceDefinition. Stored is a version of its kind, and Listed those that it lists.
	Definition string
	Stored     string
	Listed     []string
	// Detail is a decoder's own error, which may quote the value.
	Detail string
	// Told is the whole sentence of a Problem that was read from JSON, which has no other field.
	Told string
}

// Seal names the key that a value is encrypted with.
type Seal struct{ Provider, Version, KeyName string }

func (s Seal) String() string { return s.Provider + ":" + s.Version + ":" + s.KeyName }

func parseSeal(text string) (s Seal) {
	s.Provider, text, _ = strings.Cut(text, ":")
	s.Version, s.KeyName, _ = strings.Cut(text, ":")
	return s
}

// ProblemKind is a kind of Problem.
type ProblemKind int

// The problems of a value, each with the fields that it sets.
const (
	OtherError ProblemKind = iota // Detail
	NotObject
	PrefixCut
	BrokenEnvelope
	BadMetadata     // Detail
	BadCBOR         // Detail
	BadJSON         // Detail
	BadProtobuf     // Type
	KeyNotListed    // Seal
	KeyDoesNotOpen  // Seal
	UnlistedVersion // Definition, Stored and Listed

	// The rest are problems of an owner reference, and set Named.

	OwnerOfOtherType      // Owner
	OwnerInOtherNamespace // Owner
	OwnerOfOtherName      // Owner
	OwnerVersionNotServed
	OwnerWithoutUID
	OwnerDeleted
	OwnerReplaced // UID
	OwnerMissing  // UID
)

func (p Problem) String() string {
	if p.Told != "" {
		return p.Told
	}
	switch p.Kind {
	case OtherError:
		return p.Detail
	case NotObject:
		return "it is not a Kubernetes object in protobuf, JSON or CBOR"
	case PrefixCut:
		return "its encryption prefix is cut short"
	case BrokenEnvelope:
		return "its protobuf envelope is broken"
	case BadMetadata:
		return "its metadata does not decode: " + p.Detail
	case BadCBOR:
		return "its CBOR does not decode: " + p.Detail
	case BadJSON:
		return "its JSON does not decode: " + p.Detail
	case BadProtobuf:
		return "its protobuf does not decode as a " + p.Type.Kind
	case KeyNotListed:
		return p.Seal.String() + ": " + string(MissingKey)
	case KeyDoesNotOpen:
		return p.Seal.String() + ": " + string(WrongKey)
	case UnlistedVersion:
		return fmt.Sprintf("%s: stored as %s, while its definition lists only %s", p.Definition, p.Stored, strings.Join(p.Listed, ", "))
	default:
		return "its owner reference " + p.ofReference()
	}
}

// ofReference is the predicate of a sentence about an owner reference.
func (p Problem) ofReference() string {
	named, owner := p.Named.Kind+" "+p.Named.Name, p.Owner
	switch p.Kind {
	case OwnerOfOtherType:
		return fmt.Sprintf("names %s %s, but its UID is that of the %s %s %s",
			p.Named.APIVersion, p.Named.Kind, owner.APIVersion, owner.Kind, owner.Name)
	case OwnerInOtherNamespace:
		return fmt.Sprintf("points to %s %s in namespace %s, where only objects of that namespace may", owner.Kind, owner.Name, owner.Namespace)
	case OwnerOfOtherName:
		return fmt.Sprintf("names %s, but its UID is that of %s", named, owner.Name)
	case OwnerVersionNotServed:
		return fmt.Sprintf("names %s, which is not a version in which %s is served", p.Named.APIVersion, p.Named.Kind)
	case OwnerWithoutUID:
		return "to " + named + " has no UID"
	case OwnerDeleted:
		return "names " + named + ", which was deleted lately"
	case OwnerReplaced:
		return fmt.Sprintf("has the UID %s, which is not that of the live %s", p.UID, named)
	default:
		return fmt.Sprintf("names %s (UID %s), which does not exist", named, p.UID)
	}
}

// MarshalText writes the sentence.
func (p Problem) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText keeps the sentence as it is.
func (p *Problem) UnmarshalText(text []byte) error {
	*p = Problem{Told: string(text)}
	return nil
}

func referenceProblem(kind ProblemKind, ref Reference, owner Identity) *Problem {
	named := Identity{APIVersion: ref.APIVersion, Kind: ref.Kind, Name: ref.Name}
	return &Problem{Kind: kind, Named: named, UID: string(ref.UID), Owner: owner}
}

// decodeError is the error for a value that does not decode.
type decodeError struct{ problem Problem }

func (e *decodeError) Error() string { return e.problem.String() }

func undecodable(kind ProblemKind, cause error) error {
	return &decodeError{Problem{Kind: kind, Detail: cause.Error()}}
}

func problemOf(err error) Problem {
	if typed, ok := errors.AsType[*decodeError](err); ok {
		return typed.problem
	}
	return Problem{Kind: OtherError, Detail: err.Error()}
}
