// Command etcd-rescue is an offline disaster-recovery toolkit for etcd.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/ui"
)

const (
	exitOK          = 0
	exitFailed      = 1
	exitUsage       = 2
	exitFound       = 3
	exitRefused     = 4
	exitInterrupted = 130
)

var exitCodes = map[errs.Kind]int{errs.Failed: exitFailed, errs.Usage: exitUsage, errs.Refused: exitRefused}

// errFound ends a command that has printed a warning or an error about its sources.
var errFound = errors.New("found a problem")

func main() {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // asking for it would undo nohup, for the ssh that this starts too
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	context.AfterFunc(ctx, stop) // a second Ctrl-C kills at once, which the journal allows for
	remote.IsCommand(origin())
	exit := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	beforeExit()
	os.Exit(exit)
}

// beforeExit is for the build with failpoints.
var beforeExit = func() {}

// app is what the commands share.
type app struct {
	args     []string
	out      io.Writer
	terminal *ui.Terminal
	format   string
	access   inspect.Access
	// maxMemory is a size as it was typed, or empty.
	maxMemory string
	// started is set once the command line has been understood.
	started bool
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	a := &app{args: args, out: stdout, terminal: ui.NewTerminal(stderr)}
	defer a.terminal.ReleaseNotes()
	root := a.root()
	root.SetArgs(append([]string{}, args...))
	root.SetOut(stdout)
	root.SetErr(stderr)
	addStockCommands(root)
	var cmd *cobra.Command
	err := memory.Job(inspect.WithProgress(ctx, a.terminal), func(ctx context.Context) (err error) {
		cmd, err = root.ExecuteContextC(ctx)
		return err
	})
	switch {
	case err == nil:
		return exitOK
	case errors.Is(err, errFound):
		return exitFound
	case ctx.Err() != nil:
		failure := errs.From(err)
		failure.Kind, failure.Cause = errs.Failed, "interrupted"
		ui.Error(stderr, failure, a.remote())
		return exitInterrupted
	case !a.started:
		err = errs.Usagef("%s", strings.Join(strings.Fields(err.Error()), " ")).Try(shell.Line(cmd.CommandPath() + " --help"))
	}
	ui.Error(stderr, err, a.remote())
	return exitCodes[errs.From(err).Kind]
}

const rootHelp = `etcd-rescue opens the data dirs of stopped etcd members, asks those that run, and says what is wrong.
It mends or replaces one member, and restores whole clusters. Stop nothing yet, and start with diagnose:
it prints the commands to run next.

A SOURCE is a data dir, its member folder, a db file, a snapshot (plain, gzip, zstd, LZ4, zip or
age), a tar or zip of a data dir, WAL segments by themselves, a folder of backups,
ssh://[user@]host[:port]/path, k8s://NAMESPACE/STATEFULSET[/ORDINAL], or s3://BUCKET/PREFIX.
A PLACE is a data dir, local, ssh:// or k8s://. With none, the tool finds this node's etcd.
Nothing changes without --apply.

Exit codes: 0 done or healthy, 1 failed, 2 wrong usage, 3 a problem was found,
4 refused for safety with nothing changed, 130 interrupted.`

// etcdutlFormats marks the commands that also take etcdutl's formats.
const etcdutlFormats = "etcdutl-formats"

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use: "etcd-rescue", Short: "Offline disaster recovery for etcd", Long: rootHelp, SilenceErrors: true, SilenceUsage: true,
		PersistentPreRunE: func(cmd *cobra.Command, args []string) error {
			formats := []string{"text", "json", "simple"}
			if cmd.Annotations[etcdutlFormats] != "" {
				formats = append(formats, "table", "fields")
			}
			if cmd.Annotations[prometheusFormat] != "" {
				formats = append(formats, prometheusFormat)
			}
			if !slices.Contains(formats, a.format) {
				return errs.Usagef("-o takes text or json, not %q", a.format)
			}
			if err := cmd.ValidateRequiredFlags(); err != nil {
				return err
			}
			if err := noEmptyNames(cmd, args); err != nil {
				return err
			}
			a.started = true
			if err := checkAccess(cmd.Flags(), a.access); err != nil {
				return err
			}
			return a.governMemory(cmd.ErrOrStderr())
		},
	}
	flags := root.PersistentFlags()
	flags.StringVarP(&a.format, "output", "o", "text", "text or json")
	flags.StringVarP(&a.format, "write-out", "w", "text", "the same as --output")
	accessFlags(flags, &a.access)
	flags.StringVar(&a.maxMemory, "max-memory", "", "the `size` to stay within on this host, such as 256MiB (default: what the cgroup and the machine have free)")
	cobra.EnableCommandSorting = false
	root.AddCommand(a.diagnose(), a.inspect(), a.get(), a.hashKV(), a.compare(), a.backups())
	root.AddCommand(a.repair(), a.replace(), a.restore(), a.export(), a.undo(), a.cleanup(), a.apply())
	root.AddCommand(a.history(), a.deletions(), a.diff(), a.undelete(), a.extract(), a.carve())
	root.AddCommand(a.bundle(), a.snapshot(), a.drill(), a.version(root), a.manual(), a.agent())
	return root
}

// addStockCommands adds cobra's help and completion. Left to themselves, they answer an unknown word with success.
func addStockCommands(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Args = func(_ *cobra.Command, args []string) error { _, _, err := root.Find(args); return err }
		case "completion":
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
	}
}

// noEmptyNames rejects the empty word that an unset shell variable leaves where a file or a job is named. It would pass
// for one that was left out, and so turn the command on this node's etcd or on its last job.
func noEmptyNames(cmd *cobra.Command, args []string) error {
	const hint = "; is a shell variable not set?"
	switch {
	case cmd.Name() == cobra.ShellCompRequestCmd: // the last word has yet to be typed
		return nil
	case strings.HasSuffix(cmd.Use, " KEY"): // with --prefix, an empty one stands for all
		args = args[:len(args)-1]
	}
	for _, arg := range args {
		if arg == "" || strings.Contains(cmd.Use, "PLACE") && parsePlace(arg).Dir == "" {
			return fmt.Errorf("the argument %q names nothing%s", arg, hint)
		}
	}
	names := []string{"from", "with", "peer", "root", "cluster", "save-plan", "job", "owner", "s3-endpoint", "s3-from", "age-identity",
		"kubectl-command", "helper-image"}
	if cmd.Annotations[etcdutlFormats] == "" { // etcdutl gives an empty one a meaning
		names = append(names, "data-dir")
	}
	for _, name := range names {
		if f := cmd.Flags().Lookup(name); f != nil && f.Changed {
			list, isList := f.Value.(pflag.SliceValue)
			if isList && slices.Contains(list.GetSlice(), "") || f.Value.String() == "" {
				return fmt.Errorf("--%s names nothing%s", name, hint)
			}
		}
	}
	return nil
}

func (a *app) remote() shell.Remote { return session.Options(a.access).Remote() }

func (a *app) json() bool { return a.format == "json" }

// verdictFirst holds back notes, such as what discovery has found, until the text's verdict is on the screen.
func (a *app) verdictFirst() {
	if !a.json() {
		a.terminal.HoldNotes()
	}
}

// printResult writes a result as JSON, or has text write it as text.
func printResult[T any](a *app, result T, text func(*ui.Page)) error {
	if a.json() {
		return jsonout.Write(a.out, result)
	}
	page := a.terminal.NewPage(a.out)
	text(page)
	return page.Flush()
}

func quotaFlag(flags *pflag.FlagSet, quota *int64) {
	flags.Int64Var(quota, "quota-backend-bytes", 0, "etcd's quota, where it cannot be discovered")
}

func versionFlag(flags *pflag.FlagSet, version *string) {
	flags.StringVar(version, "etcd-version", "",
		"the etcd that is to start, such as 3.5 or 3.5.37 (default: the newest patch of the version on disk)")
}

func first(args []string) string { return append(slices.Clip(args), "")[0] }

// printListing is printResult for a result with one field that can list every key, whose JSON is never held whole.
func printListing[T, Item any](a *app, result *T, field string, list *[]Item, text func(*ui.Page)) error {
	items := *list
	if !a.json() || len(items) == 0 {
		return printResult(a, result, text)
	}
	*list = []Item{}
	defer func() { *list = items }()
	return jsonout.WriteFilled(a.out, result, field, 1, slices.Values(items))
}
