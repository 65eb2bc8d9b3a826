// Package scenarios holds the end-to-end tests. Each runs the built program as an operator would, and real etcd judges
// the result. The command line's scenarios are the scripts in testdata/script. docs/testing.md explains how to add one.
package scenarios
