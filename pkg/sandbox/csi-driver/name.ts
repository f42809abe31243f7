/** The default name of the project's own CSI driver. */
export const TEST_DRIVER = 'test.csi.volume-controllers';
