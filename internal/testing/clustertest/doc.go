// Package clustertest has no code. Its tests run three server processes on real etcd and SeaweedFS, and break them.
//
// They are skipped unless $TARN_BIN, $TARN_TEST_ETCD and $TARN_TEST_WEED name those programs, as `.ci/run cluster` does.
package clustertest
