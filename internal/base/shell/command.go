package shell

import (
	"cmp"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/scheme"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
)

// Command is one line for the operator to run. It becomes text last, through Remote.Format, since the text depends on
// how the operator reaches other hosts. Exactly one of Args, Kubectl, Line, Comment and Links is set.
type Command struct {
	// Args are those of etcd-rescue, which always runs on the operator's machine.
	Args []string
	// Kubectl holds the arguments of the operator's kubectl, which does too.
	Kubectl []string
	// Line is any other program's command line, already quoted. It runs through SSH if Login is set, and in a pod if Pod is.
	Line string
	// Then holds more such lines for the same host. Each runs only if the one before it has succeeded.
	Then           []string
	Login, Port    string
	Namespace, Pod string
	Comment        string
	// Links are the commands of a chain.
	Links []Command
	// Input is a command, maybe on another host, whose output Line reads. Its failure is not noticed, so what follows must
	// check what came.
	Input *Command
}

// Rescue is a command of this tool.
func Rescue(args ...string) Command { return Command{Args: args} }

// Kubectl is a command of the operator's kubectl, in a namespace.
func Kubectl(namespace string, args ...string) Command {
	return Command{Kubectl: slices.Concat(args, []string{"-n", namespace})}
}

// Run is a command of another program.
func Run(words ...string) Command { return Command{Line: Join(words...)} }

// Line is a command that is already quoted, and may use the shell's operators.
func Line(line string) Command { return Command{Line: line} }

// And adds a command of another program, which runs only if this one succeeds.
func (c Command) And(words ...string) Command {
	c.Then = append(slices.Clone(c.Then), Join(words...))
	return c
}

// Chain makes one command of several, on any hosts, so that none runs unless those before it have succeeded. It is written
// on a line for each. There must be at least one.
func Chain(commands ...Command) Command {
	if len(commands) == 1 {
		return commands[0]
	}
	return Command{Links: commands}
}

// Comment is a remark between commands.
func Comment(text string) Command { return Command{Comment: text} }

// IsRescue reports whether the command runs this tool.
func (c Command) IsRescue() bool { return c.Args != nil }

// With adds arguments to a command of this tool.
func (c Command) With(args ...string) Command { return Rescue(slices.Concat(c.Args, args)...) }

// String is the command for an operator who needs no flags to reach other hosts.
func (c Command) String() string { return Remote{}.Format(c) }

// Remote is how the operator reaches other hosts and buckets.
type Remote struct {
	// SSH is the client's command line, or empty for ssh.
	SSH      string
	Sudo     bool
	Binaries []string
	Pods     Pods
	Bucket   Bucket
	// AgeIdentities are the names of files.
	AgeIdentities []string
}

// Pods holds the values of the flags that say how to reach a StatefulSet. Kubectl is a command line, or empty for kubectl.
type Pods struct {
	Kubectl, HelperImage string
	OperatorPaused       bool
}

// Bucket holds the values of the flags that say how to reach a bucket. None of them is a secret.
type Bucket struct{ Endpoint, Region, CA, From, Secret string }

// FormatAll is Format for a list. The result is never nil.
func (r Remote) FormatAll(commands []Command) []string {
	return xslices.Map(r.withoutRepeats(commands), r.Format)
}

// withoutRepeats leaves one of the equal commands that each member of a StatefulSet gives for them all.
func (r Remote) withoutRepeats(commands []Command) []Command {
	return slices.CompactFunc(slices.Clone(commands), func(a, b Command) bool { return a.isKubectl() && r.Format(a) == r.Format(b) })
}

func (c Command) isKubectl() bool {
	return c.Kubectl != nil || slices.ContainsFunc(c.Links, Command.isKubectl)
}

// Format writes a command so that it works when pasted.
func (r Remote) Format(c Command) string {
	switch {
	case c.Input != nil:
		from := *c.Input
		c.Input = nil
		return r.Format(from) + " | " + r.Format(c)
	case c.IsRescue():
		return "etcd-rescue " + Join(slices.Concat(c.Args, r.flagsFor(c.Args))...)
	case c.Comment != "":
		return "# " + prose.Safe(c.Comment)
	case c.Links != nil:
		return r.formatChain(c.Links)
	case c.Kubectl != nil:
		return cmp.Or(r.Pods.Kubectl, "kubectl") + " " + Join(c.Kubectl...)
	case c.Pod != "":
		return r.Format(Command{Kubectl: append([]string{"exec", "-i", "-n", c.Namespace, c.Pod, "--"}, c.words()...)})
	case c.Login == "":
		return c.chain("")
	}
	ssh, line := cmp.Or(r.SSH, "ssh"), c.chain("")
	if c.Port != "" {
		ssh += " -p " + c.Port
	}
	if r.Sudo {
		line = c.chain("sudo ")
	}
	return ssh + " " + Join(c.Login, line)
}

// formatChain puts no operator on a comment, nor on the last command if only comments follow it.
func (r Remote) formatChain(links []Command) string {
	links = r.withoutRepeats(links)
	lines := r.FormatAll(links)
	for i, link := range links {
		if link.Comment == "" && slices.ContainsFunc(links[i+1:], func(later Command) bool { return later.Comment == "" }) {
			lines[i] += " &&"
		}
	}
	return strings.Join(lines, "\n")
}

// words is the command as one program's arguments. It needs a shell, which an image may lack, only if it uses one.
func (c Command) words() []string {
	line := c.chain("")
	if words, err := Split(line); err == nil && Join(words...) == line {
		return words
	}
	return []string{"sh", "-c", line}
}

// chain joins a command's lines, with prefix before each.
func (c Command) chain(prefix string) string {
	return prefix + strings.Join(append([]string{c.Line}, c.Then...), " && "+prefix)
}

// flagsFor returns the flags that a command of this tool still needs to reach what it names.
func (r Remote) flagsFor(args []string) (flags []string) {
	lacks := func(flag string) bool {
		return !slices.ContainsFunc(args, func(arg string) bool { return arg == flag || strings.HasPrefix(arg, flag+"=") })
	}
	add := func(flag string, values ...string) {
		for _, value := range values {
			if value != "" && lacks(flag) {
				flags = append(flags, flag, value)
			}
		}
	}
	inBucket := names(args, scheme.IsBucket)
	reaches := func(isOfKind func(string) bool) bool {
		return names(args, isOfKind) || inBucket && isOfKind(r.Bucket.From)
	}
	if reaches(scheme.IsSSH) {
		add("--ssh-command", r.SSH)
	}
	if reaches(scheme.IsK8s) {
		add("--kubectl-command", r.Pods.Kubectl)
		add("--helper-image", r.Pods.HelperImage)
		if r.Pods.OperatorPaused && lacks(OperatorPaused) {
			flags = append(flags, OperatorPaused)
		}
	}
	if reaches(scheme.IsAddress) {
		if r.Sudo && lacks("--sudo") {
			flags = append(flags, "--sudo")
		}
		add("--remote-binary", r.Binaries...)
	}
	if inBucket {
		add("--s3-endpoint", r.Bucket.Endpoint)
		add("--s3-region", r.Bucket.Region)
		add("--s3-ca", r.Bucket.CA)
		add("--s3-from", r.Bucket.From)
		add("--s3-secret", r.Bucket.Secret)
	}
	if len(args) > 0 && !slices.Contains(opensNoBackup, args[0]) {
		add("--age-identity", r.AgeIdentities...)
	}
	return flags
}

// OperatorPaused is the flag with which the operator says that nothing will scale a StatefulSet back up.
const OperatorPaused = "--operator-paused"

// opensNoBackup lists the commands that read only data dirs or disks.
var opensNoBackup = []string{"undo", "cleanup", "replace", "carve"}

// names reports whether a command has an address of some kind, alone or as the value of NAME=PLACE or --flag=SOURCE.
// Those of apply are in its plan file, so it may have any.
func names(args []string, isOfKind func(string) bool) bool {
	return slices.ContainsFunc(args, func(arg string) bool {
		return arg == "apply" || slices.ContainsFunc(strings.Split(arg, "="), isOfKind)
	})
}
