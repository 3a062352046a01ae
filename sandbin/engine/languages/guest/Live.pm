# Loaded ahead of a live run's program, so that its output is not held back.
package Live;
$| = 1;
