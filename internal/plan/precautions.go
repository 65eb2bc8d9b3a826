package plan

import (
	"maps"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/atrisk"
)

// Precaution is one step that keeps a cluster from deleting what is at risk.
type Precaution struct {
	// BeforeStart is set for a step that comes before etcd is started. The others need the API server.
	BeforeStart bool     `json:"before_start"`
	Text        string   `json:"text"`
	Commands    []string `json:"commands"`
}

// precautions has no command that starts the controllers again, so that pasting all of them can do no harm.
func (r Risks) precautions(via shell.Remote) []Precaution {
	steps := []Precaution{{
		BeforeStart: true, Commands: via.FormatAll(r.StopControllers),
		Text: "Stop kube-controller-manager on every control-plane node. On k3s and rke2, set disable-controller-manager: true " +
			"in the config of every server",
	}}
	add := func(text string, commands ...shell.Command) {
		steps = append(steps, Precaution{Text: text, Commands: via.FormatAll(commands)})
	}
	if volumes := r.Gather(func(risk atrisk.Risk) []string { return risk.Destroys }); len(volumes) > 0 {
		add("Keep the data of the volumes", patch(volumes, `{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`)...)
	}
	if namespaces := r.missing(atrisk.AsNamespace); len(namespaces) > 0 {
		create := func(name string) shell.Command { return shell.Run("kubectl", "create", "namespace", name) }
		add("Create the missing namespaces. They come back without their labels", xslices.Map(namespaces, create)...)
	}
	if stranded := r.Gather(worthKeeping); len(stranded) > 0 {
		add("Remove the references to missing owners, so that the garbage collector spares what they owned. "+
			"Creating an owner again is not enough, since it gets a new UID", patch(stranded, `{"metadata":{"ownerReferences":null}}`)...)
	}
	if nodes := r.missing(atrisk.AsNode); len(nodes) > 0 {
		add("Restart the kubelet on " + prose.List(nodes, 10) + ", so that it registers again and its pods are kept")
	}
	add("Create again what else is missing, and copy out anything that is still to be deleted. " +
		"Only then start kube-controller-manager")
	return steps
}

// worthKeeping leaves out the pods that a controller replaces, which would otherwise run beside the new ones.
func worthKeeping(risk atrisk.Risk) []string {
	if risk.Effect.Irreversible() || risk.Effect == atrisk.DeletedOnceDefined {
		return risk.Strands
	}
	return nil
}

// missing names the objects that are needed in one way.
func (r Risks) missing(use atrisk.Use) []string {
	return r.Gather(func(risk atrisk.Risk) []string {
		if path, _ := kube.ParseKey(risk.Key); slices.Contains(risk.Uses, use) {
			return []string{path.Name}
		}
		return nil
	})
}

// objectsPerCommand keeps a line short enough to paste.
const objectsPerCommand = 20

// patch returns the commands that make one change to the objects at some keys.
func patch(keys []string, change string) (commands []shell.Command) {
	byNamespace := map[string][]string{}
	for _, key := range keys {
		path, _ := kube.ParseKey(key)
		byNamespace[path.Namespace] = append(byNamespace[path.Namespace], path.Type()+"/"+path.Name)
	}
	for _, namespace := range slices.Sorted(maps.Keys(byNamespace)) {
		words := []string{"kubectl", "patch", "--type=merge", "-p", change}
		if namespace != "" {
			words = append(words, "-n", namespace)
		}
		for objects := range slices.Chunk(byNamespace[namespace], objectsPerCommand) {
			commands = append(commands, shell.Run(slices.Concat(words, objects)...))
		}
	}
	return commands
}
