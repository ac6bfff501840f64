// Package rawsocket reads and writes a socket without telling Go's scheduler of the system calls.
//
// Go wakes its monitor thread for the first system call after each rest, in case the call blocks. A relay that has caught
// up rests between any two events, and those wake-ups were a third of its CPU. A socket of the net package never blocks,
// so nothing needs to be monitored.
package rawsocket
