package step

// Services is a step that --manage-services takes around the others.
type Services int

// The steps on services.
const (
	StopAll Services = iota
	StopEtcd
	// StartCluster is for a new cluster, and StartMembers for members that keep their identity.
	StartCluster
	StartMembers
	// StartOriginals is for an undo.
	StartOriginals
	// ScaleDown and ScaleUp are for a whole StatefulSet, and HoldPod and RenewPod for some of its pods.
	ScaleDown
	ScaleUp
	HoldPod
	RenewPod
)

func (s Services) String() string {
	return [...]string{
		StopAll:        "Stop the API server and then etcd on every host.",
		StopEtcd:       "Stop its service. An API server that runs apart from it is left running.",
		StartCluster:   "Start etcd, wait for a leader and equal hashes, then start the API servers and wait until they answer.",
		StartMembers:   "Start it again and wait until it serves. If the API server is stopped, start that too and wait until it answers.",
		StartOriginals: "Start each original that can run, wait until it serves, then start the API servers and wait until they answer.",
		ScaleDown:      "Record the replica count on the StatefulSet, scale it to zero, and wait until its pods have gone.",
		ScaleUp:        "Remove the helper pods, scale the StatefulSet up again, and wait until etcd serves.",
		HoldPod:        "Stop its pod alone, by giving that an image which cannot start.",
		RenewPod:       "Delete the stopped pod, so that the StatefulSet makes it anew, and wait until it serves.",
	}[s]
}
