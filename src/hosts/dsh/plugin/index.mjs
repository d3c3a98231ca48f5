export const name = 'safe-workflow'
export function apply() {}
