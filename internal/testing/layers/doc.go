// Package layers has no code. Its test holds the order in which Tarn's packages may import each other.
package layers
