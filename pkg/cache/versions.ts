/** Orders two resourceVersions of one resource. They are decimal integers of any length. */
export function isNewer(version: string, than: string): boolean {
  return version.length === than.length ? version > than : version.length > than.length;
}
