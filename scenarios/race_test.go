//go:build race

package scenarios

// raceDetector has the program built as the tests were.
const raceDetector = true
